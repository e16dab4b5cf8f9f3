"""TFRecord files, read and written from Python."""

from rillet._src.codecs.records import TFRecordCompressionType, TFRecordOptions, TFRecordWriter, tf_record_iterator
