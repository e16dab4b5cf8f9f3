"""Input pipelines. A `Dataset` describes one, a `Plan` is its value, and a `Stream` runs it, block by block."""
