"""LLVM IR for scalar expressions, at any vector width. Nothing here depends on a target."""
