"""The functions of `compat.v1.gfile`, whose arguments have other names."""

from __future__ import annotations

from typing import Any

from rillet._src.files import filesystem


def Copy(oldpath: Any, newpath: Any, overwrite: bool = False) -> Any:
    return filesystem.copy(oldpath, newpath, overwrite)


def DeleteRecursively(dirname: Any) -> Any:
    return filesystem.rmtree(dirname)


def Exists(filename: Any) -> Any:
    return filesystem.exists(filename)


def Glob(filename: Any) -> Any:
    return filesystem.glob(filename)


def IsDirectory(dirname: Any) -> Any:
    return filesystem.isdir(dirname)


def ListDirectory(dirname: Any) -> Any:
    return filesystem.children(dirname)


def MakeDirs(dirname: Any) -> Any:
    return filesystem.makedirs(dirname)


def MkDir(dirname: Any) -> Any:
    return filesystem.mkdir(dirname)


def Remove(filename: Any) -> Any:
    return filesystem.remove(filename)


def Rename(oldname: Any, newname: Any, overwrite: bool = False) -> Any:
    return filesystem.rename(oldname, newname, overwrite)


def Stat(filename: Any) -> Any:
    return filesystem.stat(filename)


def Walk(top: Any, in_order: bool = True) -> Any:
    return filesystem.walk(top, in_order)
