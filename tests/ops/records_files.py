from harness import Call, Record, strings

RECORDS = [
    Record("ShardedFilename", [Call(strings(b"a/b"), 3, 123456)], bad=[Call(strings([b"a"]), 0, 1)]),
    Record("ShardedFilespec", [Call(strings(b"a/b"), 12)], bad=[Call(strings(b"a"), [1])]),
]

TESTED_ELSEWHERE = {
    **dict.fromkeys(["ReadFile", "WriteFile", "MatchingFiles"], "files/test_files.py"),
    "FileSystemSetConfiguration": "files/test_filesystems.py",
    **dict.fromkeys(["SaveV2", "Save", "SaveSlices", "MergeV2Checkpoints"], "saving/test_checkpoint_objects.py"),
    **dict.fromkeys(["RestoreV2", "Restore", "RestoreSlice"], "codecs/test_checkpoints.py"),
}
