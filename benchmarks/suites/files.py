"""`tf.io.gfile` on local files."""

import tempfile

from rows import Row, like_tensorflow


def in_a_folder(work):
    def setup(tf):
        folder = tempfile.TemporaryDirectory()
        write_lines(tf.io.gfile, folder.name)
        for number in range(1000):
            tf.io.gfile.GFile(f"{folder.name}/{number}.txt", "w").close()
        return lambda: work(tf.io.gfile, folder.name)

    return like_tensorflow(setup)


def write_lines(gfile, folder):
    with gfile.GFile(f"{folder}/lines", "w") as file:
        for _ in range(20_000):
            file.write("a line of text\n")


ROWS = [
    Row("write lines", in_a_folder(write_lines), aim=1.0),
    Row("read lines", in_a_folder(lambda gfile, folder: sum(map(len, gfile.GFile(f"{folder}/lines")))), aim=1.0),
    Row("glob", in_a_folder(lambda gfile, folder: len(gfile.glob(f"{folder}/*.txt"))), aim=1.0),
]
