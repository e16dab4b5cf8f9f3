import pytest
from harness import assert_close

import rillet


@pytest.fixture
def v1(tensorflow):
    """TensorFlow 1 as it was: reference variables, `Switch` and `Merge`, and a fresh default graph."""
    v1 = tensorflow.compat.v1
    v1.disable_control_flow_v2()
    v1.disable_resource_variables()
    with v1.Graph().as_default():
        yield v1
    v1.enable_control_flow_v2()
    v1.enable_resource_variables()


class Pair:
    """One graph, built by TensorFlow, in a session of each library."""

    def __init__(self, v1):
        # Its optimizers take longer than these graphs do, and they rewrite some of the ops under test.
        config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        self.v1, self.theirs = v1, v1.Session(config=config)
        with rillet.Graph().as_default() as self.graph:
            rillet.import_graph_def(v1.get_default_graph().as_graph_def(), name="")
        self.mine = rillet.compat.v1.Session(graph=self.graph)

    def run(self, fetches, feeds=None):
        """Runs both, and checks that they agree."""
        names = [fetch.name for fetch in self.v1.nest.flatten(fetches)]
        feeds = {key.name: value for key, value in (feeds or {}).items()}
        got = self.mine.run(names, feeds)
        for mine, theirs in zip(got, self.theirs.run(names, feeds), strict=True):
            assert (mine is None) == (theirs is None)
            if theirs is not None:
                assert_close(mine, theirs)
        return got

    def refuses(self, error, fetch, feeds=None):
        feeds = {key.name: value for key, value in (feeds or {}).items()}
        for session, errors in (self.mine, rillet.errors), (self.theirs, self.v1.errors):
            with pytest.raises(getattr(errors, error)):
                session.run(fetch.name, feeds)


@pytest.fixture
def both(v1):
    return lambda: Pair(v1)
