"""The stand-in: on request, `import tensorflow` gives a view of rillet."""
