"""What `config` sets for the whole process. The parts that a setting concerns read it here."""

intra_op_threads = 0  # 0 leaves the choice to the backend.
inter_op_threads = 0
functions_run_eagerly = False
control_flow_v2 = True
tensor_shape_v2 = True
determinism = False
tensor_float_32 = True
soft_placement = True
logical_cpus = 0  # 0 until they are configured, which means one.
jit = ""
optimizer_options: dict[str, object] = {"disable_model_pruning": False, "disable_meta_optimizer": False}
log_placement = False
filter_tracebacks = True
has_workers = False  # Whether a cluster is open, so that a function may name other tasks.
