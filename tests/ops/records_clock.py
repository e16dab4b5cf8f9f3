RECORDS = []
TESTED_ELSEWHERE = {"Timestamp": "runtime/test_config.py"}
