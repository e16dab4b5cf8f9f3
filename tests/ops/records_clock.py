RECORDS = []
TESTED_ELSEWHERE = {"Timestamp": "test_config.py"}
