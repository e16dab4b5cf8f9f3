RECORDS = []
TESTED_ELSEWHERE = dict.fromkeys(["PyFunc", "PyFuncStateless", "EagerPyFunc"], "test_callbacks.py")
