RECORDS = []
TESTED_ELSEWHERE = dict.fromkeys(["PyFunc", "PyFuncStateless", "EagerPyFunc"], "autodiff/test_callbacks.py")
