"""The layout of TensorFlow's messages.

`Name: 1 field type, ...` is a message and `Name = 0 VALUE, ...` an enum. An indented line continues the one above.
Types: `T*` is repeated, `K>V` is a map, `T|group` is one of a group, and `.T` is nested in this message.
Options that only tune TensorFlow's own executor are left out. As unknown fields, they survive a round trip.
"""

SCHEMA = """
SavedModel: 1 saved_model_schema_version int64, 2 meta_graphs MetaGraphDef*
MetaGraphDef: 1 meta_info_def .MetaInfoDef, 2 graph_def GraphDef, 3 saver_def SaverDef,
    4 collection_def string>CollectionDef, 5 signature_def string>SignatureDef, 6 asset_file_def AssetFileDef*,
    7 object_graph_def SavedObjectGraph
MetaGraphDef.MetaInfoDef: 1 meta_graph_version string, 2 stripped_op_list OpList, 3 any_info Any, 4 tags string*,
    5 tensorflow_version string, 6 tensorflow_git_version string, 7 stripped_default_attrs bool,
    8 function_aliases string>string
CollectionDef: 1 node_list .NodeList|kind, 2 bytes_list .BytesList|kind, 3 int64_list .Int64List|kind,
    4 float_list .FloatList|kind, 5 any_list .AnyList|kind
CollectionDef.NodeList: 1 value string*
CollectionDef.BytesList: 1 value bytes*
CollectionDef.Int64List: 1 value int64*
CollectionDef.FloatList: 1 value float*
CollectionDef.AnyList: 1 value Any*
TensorInfo: 1 name string|encoding, 4 coo_sparse .CooSparse|encoding, 5 composite_tensor .CompositeTensor|encoding,
    2 dtype DataType, 3 tensor_shape TensorShapeProto
TensorInfo.CooSparse: 1 values_tensor_name string, 2 indices_tensor_name string, 3 dense_shape_tensor_name string
TensorInfo.CompositeTensor: 1 type_spec TypeSpecProto, 2 components TensorInfo*
SignatureDef: 1 inputs string>TensorInfo, 2 outputs string>TensorInfo, 3 method_name string,
    4 defaults string>TensorProto
AssetFileDef: 1 tensor_info TensorInfo, 2 filename string
GraphDef: 1 node NodeDef*, 4 versions VersionDef, 3 version int32, 2 library FunctionDefLibrary,
    5 debug_info GraphDebugInfo
FunctionDefLibrary: 1 function FunctionDef*, 2 gradient GradientDef*, 3 registered_gradients RegisteredGradient*
FunctionDef: 1 signature OpDef, 5 attr string>AttrValue, 7 arg_attr uint32>.ArgAttrs,
    8 resource_arg_unique_id uint32>uint32, 3 node_def NodeDef*, 4 ret string>string, 6 control_ret string>string
FunctionDef.ArgAttrs: 1 attr string>AttrValue
GradientDef: 1 function_name string, 2 gradient_func string
RegisteredGradient: 1 gradient_func string, 2 registered_op_type string
AttrValue: 2 s bytes|value, 3 i int64|value, 4 f float|value, 5 b bool|value, 6 type DataType|value,
    7 shape TensorShapeProto|value, 8 tensor TensorProto|value, 1 list .ListValue|value, 10 func NameAttrList|value,
    9 placeholder string|value
AttrValue.ListValue: 2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 6 type DataType*, 7 shape TensorShapeProto*,
    8 tensor TensorProto*, 9 func NameAttrList*
NameAttrList: 1 name string, 2 attr string>AttrValue
TensorProto: 1 dtype DataType, 2 tensor_shape TensorShapeProto, 3 version_number int32, 4 tensor_content bytes,
    13 half_val int32*, 5 float_val float*, 6 double_val double*, 7 int_val int32*, 8 string_val bytes*,
    9 scomplex_val float*, 10 int64_val int64*, 11 bool_val bool*, 12 dcomplex_val double*,
    14 resource_handle_val ResourceHandleProto*, 15 variant_val VariantTensorDataProto*, 16 uint32_val uint32*,
    17 uint64_val uint64*, 18 float8_val bytes
VariantTensorDataProto: 1 type_name string, 2 metadata bytes, 3 tensors TensorProto*
ResourceHandleProto: 1 device string, 2 container string, 3 name string, 4 hash_code uint64, 5 maybe_type_name string,
    6 dtypes_and_shapes .DtypeAndShape*
ResourceHandleProto.DtypeAndShape: 1 dtype DataType, 2 shape TensorShapeProto
TensorShapeProto: 2 dim .Dim*, 3 unknown_rank bool
TensorShapeProto.Dim: 1 size int64, 2 name string
DataType = 0 DT_INVALID, 1 DT_FLOAT, 2 DT_DOUBLE, 3 DT_INT32, 4 DT_UINT8, 5 DT_INT16, 6 DT_INT8, 7 DT_STRING,
    8 DT_COMPLEX64, 9 DT_INT64, 10 DT_BOOL, 11 DT_QINT8, 12 DT_QUINT8, 13 DT_QINT32, 14 DT_BFLOAT16, 15 DT_QINT16,
    16 DT_QUINT16, 17 DT_UINT16, 18 DT_COMPLEX128, 19 DT_HALF, 20 DT_RESOURCE, 21 DT_VARIANT, 22 DT_UINT32,
    23 DT_UINT64, 24 DT_FLOAT8_E5M2, 25 DT_FLOAT8_E4M3FN, 26 DT_FLOAT8_E4M3FNUZ, 27 DT_FLOAT8_E4M3B11FNUZ,
    28 DT_FLOAT8_E5M2FNUZ, 29 DT_INT4, 30 DT_UINT4, 31 DT_INT2, 32 DT_UINT2, 33 DT_FLOAT4_E2M1FN
NodeDef: 1 name string, 2 op string, 3 input string*, 4 device string, 5 attr string>AttrValue,
    6 experimental_debug_info .ExperimentalDebugInfo, 7 experimental_type FullTypeDef
NodeDef.ExperimentalDebugInfo: 1 original_node_names string*, 2 original_func_names string*
FullTypeId = 0 TFT_UNSET, 1 TFT_VAR, 2 TFT_ANY, 3 TFT_PRODUCT, 4 TFT_NAMED, 20 TFT_FOR_EACH, 100 TFT_CALLABLE,
    1000 TFT_TENSOR, 1001 TFT_ARRAY, 1002 TFT_OPTIONAL, 1003 TFT_LITERAL, 1004 TFT_ENCODED, 1005 TFT_SHAPE_TENSOR,
    200 TFT_BOOL, 201 TFT_UINT8, 202 TFT_UINT16, 203 TFT_UINT32, 204 TFT_UINT64, 205 TFT_INT8, 206 TFT_INT16,
    207 TFT_INT32, 208 TFT_INT64, 209 TFT_HALF, 210 TFT_FLOAT, 211 TFT_DOUBLE, 215 TFT_BFLOAT16, 212 TFT_COMPLEX64,
    213 TFT_COMPLEX128, 214 TFT_STRING, 10102 TFT_DATASET, 10103 TFT_RAGGED, 10104 TFT_ITERATOR, 10202 TFT_MUTEX_LOCK,
    10203 TFT_LEGACY_VARIANT
FullTypeDef: 1 type_id FullTypeId, 2 args FullTypeDef*, 3 s string|attr, 4 i int64|attr
OpDef: 1 name string, 2 input_arg .ArgDef*, 3 output_arg .ArgDef*, 20 control_output string*, 4 attr .AttrDef*,
    8 deprecation OpDeprecation, 5 summary string, 6 description string, 18 is_commutative bool, 16 is_aggregate bool,
    17 is_stateful bool, 19 allows_uninitialized_input bool, 21 is_distributed_communication bool
OpDef.ArgDef: 1 name string, 2 description string, 3 type DataType, 4 type_attr string, 5 number_attr string,
    6 type_list_attr string, 7 handle_data ResourceHandleProto.DtypeAndShape*, 16 is_ref bool,
    17 experimental_full_type FullTypeDef
OpDef.AttrDef: 1 name string, 2 type string, 3 default_value AttrValue, 4 description string, 5 has_minimum bool,
    6 minimum int64, 7 allowed_values AttrValue
OpDeprecation: 1 version int32, 2 explanation string
OpList: 1 op OpDef*
GraphDebugInfo: 1 files string*, 4 frames_by_id fixed64>.FileLineCol, 6 traces_by_id fixed64>.StackTrace,
    2 traces string>.StackTrace, 5 name_to_trace_id string>fixed64
GraphDebugInfo.FileLineCol: 1 file_index int32, 2 line int32, 3 col int32, 4 func string, 5 code string
GraphDebugInfo.StackTrace: 1 file_line_cols GraphDebugInfo.FileLineCol*, 2 frame_id fixed64*
VersionDef: 1 producer int32, 2 min_consumer int32, 3 bad_consumers int32*
SavedObjectGraph: 1 nodes SavedObject*, 2 concrete_functions string>SavedConcreteFunction
SavedObject: 1 children TrackableObjectGraph.TrackableObject.ObjectReference*,
    15 dependencies TrackableObjectGraph.TrackableObject.ObjectReference*,
    3 slot_variables TrackableObjectGraph.TrackableObject.SlotVariableReference*, 4 user_object SavedUserObject|kind,
    5 asset SavedAsset|kind, 6 function SavedFunction|kind, 7 variable SavedVariable|kind,
    8 bare_concrete_function SavedBareConcreteFunction|kind, 9 constant SavedConstant|kind,
    10 resource SavedResource|kind, 12 captured_tensor CapturedTensor|kind, 11 saveable_objects string>SaveableObject,
    13 registered_name string, 14 serialized_user_proto Any, 16 registered_saver string
SavedUserObject: 1 identifier string, 2 version VersionDef, 3 metadata string
SavedAsset: 1 asset_file_def_index int32
SavedFunction: 1 concrete_functions string*, 2 function_spec FunctionSpec
CapturedTensor: 1 name string, 2 concrete_function string
SavedConcreteFunction: 2 bound_inputs int32*, 3 canonicalized_input_signature StructuredValue,
    4 output_signature StructuredValue
SavedBareConcreteFunction: 1 concrete_function_name string, 2 argument_keywords string*,
    3 allowed_positional_arguments int64, 4 function_spec FunctionSpec
SavedConstant: 1 operation string
SavedVariable: 1 dtype DataType, 2 shape TensorShapeProto, 3 trainable bool,
    4 synchronization VariableSynchronization, 5 aggregation VariableAggregation, 6 name string, 7 device string,
    8 experimental_distributed_variable_components SavedVariable*
FunctionSpec: 1 fullargspec StructuredValue, 2 is_method bool, 5 input_signature StructuredValue,
    6 jit_compile .JitCompile
FunctionSpec.JitCompile = 0 DEFAULT, 1 ON, 2 OFF
SavedResource: 1 device string
SaveableObject: 2 save_function int32, 3 restore_function int32
VariableSynchronization = 0 VARIABLE_SYNCHRONIZATION_AUTO, 1 VARIABLE_SYNCHRONIZATION_NONE,
    2 VARIABLE_SYNCHRONIZATION_ON_WRITE, 3 VARIABLE_SYNCHRONIZATION_ON_READ
VariableAggregation = 0 VARIABLE_AGGREGATION_NONE, 1 VARIABLE_AGGREGATION_SUM, 2 VARIABLE_AGGREGATION_MEAN,
    3 VARIABLE_AGGREGATION_ONLY_FIRST_REPLICA
VariableDef: 1 variable_name string, 6 initial_value_name string, 2 initializer_name string, 3 snapshot_name string,
    4 save_slice_info_def SaveSliceInfoDef, 5 is_resource bool, 7 trainable bool,
    8 synchronization VariableSynchronization, 9 aggregation VariableAggregation
SaveSliceInfoDef: 1 full_name string, 2 full_shape int64*, 3 var_offset int64*, 4 var_shape int64*
StructuredValue: 1 none_value NoneValue|kind, 11 float64_value double|kind, 12 int64_value sint64|kind,
    13 string_value string|kind, 14 bool_value bool|kind, 31 tensor_shape_value TensorShapeProto|kind,
    32 tensor_dtype_value DataType|kind, 33 tensor_spec_value TensorSpecProto|kind,
    34 type_spec_value TypeSpecProto|kind, 35 bounded_tensor_spec_value BoundedTensorSpecProto|kind,
    51 list_value ListValue|kind, 52 tuple_value TupleValue|kind, 53 dict_value DictValue|kind,
    54 named_tuple_value NamedTupleValue|kind, 55 tensor_value TensorProto|kind, 56 numpy_value TensorProto|kind
NoneValue:
ListValue: 1 values StructuredValue*
TupleValue: 1 values StructuredValue*
DictValue: 1 fields string>StructuredValue
PairValue: 1 key string, 2 value StructuredValue
NamedTupleValue: 1 name string, 2 values PairValue*
TensorSpecProto: 1 name string, 2 shape TensorShapeProto, 3 dtype DataType
BoundedTensorSpecProto: 1 name string, 2 shape TensorShapeProto, 3 dtype DataType, 4 minimum TensorProto,
    5 maximum TensorProto
TypeSpecProto: 1 type_spec_class .TypeSpecClass, 2 type_state StructuredValue, 3 type_spec_class_name string,
    4 num_flat_components int32
TypeSpecProto.TypeSpecClass = 0 UNKNOWN, 1 SPARSE_TENSOR_SPEC, 2 INDEXED_SLICES_SPEC, 3 RAGGED_TENSOR_SPEC,
    4 TENSOR_ARRAY_SPEC, 5 DATA_DATASET_SPEC, 6 DATA_ITERATOR_SPEC, 7 OPTIONAL_SPEC, 8 PER_REPLICA_SPEC,
    9 VARIABLE_SPEC, 10 ROW_PARTITION_SPEC, 12 REGISTERED_TYPE_SPEC, 13 EXTENSION_TYPE_SPEC
TrackableObjectGraph: 1 nodes .TrackableObject*
TrackableObjectGraph.TrackableObject: 1 children .ObjectReference*, 2 attributes .SerializedTensor*,
    3 slot_variables .SlotVariableReference*, 4 registered_saver RegisteredSaver, 5 has_checkpoint_values BoolValue
TrackableObjectGraph.TrackableObject.ObjectReference: 1 node_id int32, 2 local_name string
TrackableObjectGraph.TrackableObject.SerializedTensor: 1 name string, 2 full_name string, 3 checkpoint_key string
TrackableObjectGraph.TrackableObject.SlotVariableReference: 1 original_variable_node_id int32, 2 slot_name string,
    3 slot_variable_node_id int32
BoolValue: 1 value bool
RegisteredSaver: 1 name string, 2 object_name string
SaverDef: 1 filename_tensor_name string, 2 save_tensor_name string, 3 restore_op_name string, 4 max_to_keep int32,
    5 sharded bool, 6 keep_checkpoint_every_n_hours float, 7 version .CheckpointFormatVersion
SaverDef.CheckpointFormatVersion = 0 LEGACY, 1 V1, 2 V2
GPUOptions: 1 per_process_gpu_memory_fraction double, 4 allow_growth bool, 2 allocator_type string,
    3 deferred_deletion_bytes int64, 5 visible_device_list string, 6 polling_active_delay_usecs int32,
    7 polling_inactive_delay_msecs int32, 8 force_gpu_compatible bool
OptimizerOptions: 1 do_common_subexpression_elimination bool, 2 do_constant_folding bool,
    6 max_folded_constant_in_bytes int64, 4 do_function_inlining bool, 3 opt_level .Level,
    5 global_jit_level .GlobalJitLevel, 7 cpu_global_jit bool
OptimizerOptions.Level = 0 L1, -1 L0
OptimizerOptions.GlobalJitLevel = 0 DEFAULT, -1 OFF, 1 ON_1, 2 ON_2
GraphOptions: 2 enable_recv_scheduling bool, 3 optimizer_options OptimizerOptions, 4 build_cost_model int64,
    9 build_cost_model_after int64, 5 infer_shapes bool, 6 place_pruned_graph bool, 7 enable_bfloat16_sendrecv bool,
    8 timeline_step int32, 10 rewrite_options RewriterConfig
ThreadPoolOptionProto: 1 num_threads int32, 2 global_name string
SessionMetadata: 1 name string, 2 version int64
ConfigProto: 1 device_count string>int32, 2 intra_op_parallelism_threads int32, 5 inter_op_parallelism_threads int32,
    9 use_per_session_threads bool, 12 session_inter_op_thread_pool ThreadPoolOptionProto*, 3 placement_period int32,
    4 device_filters string*, 6 gpu_options GPUOptions, 18 pluggable_device_options GPUOptions,
    7 allow_soft_placement bool, 8 log_device_placement bool, 10 graph_options GraphOptions,
    11 operation_timeout_in_ms int64, 14 cluster_def ClusterDef, 15 isolate_session_state bool,
    17 share_cluster_devices_in_session bool
RunOptions: 1 trace_level .TraceLevel, 2 timeout_in_ms int64, 3 inter_op_thread_pool int32,
    5 output_partition_graphs bool, 7 report_tensor_allocations_upon_oom bool
RunOptions.TraceLevel = 0 NO_TRACE, 1 SOFTWARE_TRACE, 2 HARDWARE_TRACE, 3 FULL_TRACE
RunMetadata: 3 partition_graphs GraphDef*, 4 function_graphs .FunctionGraphs*, 5 session_metadata SessionMetadata
RunMetadata.FunctionGraphs: 1 partition_graphs GraphDef*, 2 pre_optimization_graph GraphDef,
    3 post_optimization_graph GraphDef
JobDef: 1 name string, 2 tasks int32>string
ClusterDef: 1 job JobDef*
RewriterConfig: 50 cpu_layout_conversion .CpuLayout, 1 layout_optimizer .Toggle, 3 constant_folding .Toggle,
    13 shape_optimization .Toggle, 14 remapping .Toggle, 24 common_subgraph_elimination .Toggle,
    7 arithmetic_optimization .Toggle, 8 dependency_optimization .Toggle, 9 loop_optimization .Toggle,
    10 function_optimization .Toggle, 11 debug_stripper .Toggle, 2 disable_model_pruning bool,
    15 scoped_allocator_optimization .Toggle, 18 pin_to_host_optimization .Toggle, 22 implementation_selector .Toggle,
    23 auto_mixed_precision .Toggle, 25 auto_mixed_precision_mkl .Toggle,
    31 auto_mixed_precision_onednn_bfloat16 .Toggle, 29 auto_mixed_precision_cpu .Toggle,
    19 disable_meta_optimizer bool, 32 disable_tfg_optimizer bool, 28 use_plugin_optimizers .Toggle,
    30 experimental_conditional_code_motion .Toggle, 12 meta_optimizer_iterations .NumIterationsType,
    17 min_graph_nodes int32, 26 experimental_disable_compressed_tensor_optimization bool,
    27 experimental_disable_folding_quantization_emulation bool, 4 memory_optimization .MemOptType,
    6 memory_optimizer_target_node_name_scope string, 20 meta_optimizer_timeout_ms int64,
    21 fail_on_optimizer_errors bool, 100 optimizers string*
RewriterConfig.Toggle = 0 DEFAULT, 1 ON, 2 OFF, 3 AGGRESSIVE, 4 EXPERIMENTAL_MLIR, 5 EXPERIMENTAL_BOTH
RewriterConfig.CpuLayout = 0 NO_CONVERSION_ON_CPU, 1 NCHW_TO_NHWC, 2 NHWC_TO_NCHW
RewriterConfig.NumIterationsType = 0 DEFAULT_NUM_ITERS, 1 ONE, 2 TWO
RewriterConfig.MemOptType = 0 DEFAULT_MEM_OPT, 1 NO_MEM_OPT, 2 MANUAL, 4 SWAPPING_HEURISTICS,
    5 RECOMPUTATION_HEURISTICS, 6 SCHEDULING_HEURISTICS, 3 HEURISTICS
Example: 1 features Features
SequenceExample: 1 context Features, 2 feature_lists FeatureLists
BytesList: 1 value bytes*
FloatList: 1 value float*
Int64List: 1 value int64*
Feature: 1 bytes_list BytesList|kind, 2 float_list FloatList|kind, 3 int64_list Int64List|kind
Features: 1 feature string>Feature
FeatureList: 1 feature Feature*
FeatureLists: 1 feature_list string>FeatureList
Event: 1 wall_time double, 2 step int64, 3 file_version string|what, 4 graph_def bytes|what, 5 summary Summary|what,
    6 log_message LogMessage|what, 7 session_log SessionLog|what, 8 tagged_run_metadata TaggedRunMetadata|what,
    9 meta_graph_def bytes|what, 10 source_metadata SourceMetadata
LogMessage: 1 level .Level, 2 message string
LogMessage.Level = 0 UNKNOWN, 10 DEBUGGING, 20 INFO, 30 WARN, 40 ERROR, 50 FATAL
SessionLog: 1 status .SessionStatus, 2 checkpoint_path string, 3 msg string
SessionLog.SessionStatus = 0 STATUS_UNSPECIFIED, 1 START, 2 STOP, 3 CHECKPOINT
TaggedRunMetadata: 1 tag string, 2 run_metadata bytes
SourceMetadata: 1 writer string
Summary: 1 value .Value*
Summary.Value: 7 node_name string, 1 tag string, 9 metadata SummaryMetadata, 2 simple_value float|value,
    3 obsolete_old_style_histogram bytes|value, 4 image Summary.Image|value, 5 histo HistogramProto|value,
    6 audio Summary.Audio|value, 8 tensor TensorProto|value
Summary.Audio: 1 sample_rate float, 2 num_channels int64, 3 length_frames int64, 4 encoded_audio_string bytes,
    5 content_type string
Summary.Image: 1 height int32, 2 width int32, 3 colorspace int32, 4 encoded_image_string bytes
HistogramProto: 1 min double, 2 max double, 3 num double, 4 sum double, 5 sum_squares double, 6 bucket_limit double*,
    7 bucket double*
SummaryMetadata: 1 plugin_data .PluginData, 2 display_name string, 3 summary_description string,
    4 data_class DataClass
DataClass = 0 DATA_CLASS_UNKNOWN, 1 DATA_CLASS_SCALAR, 2 DATA_CLASS_TENSOR, 3 DATA_CLASS_BLOB_SEQUENCE
SummaryMetadata.PluginData: 1 plugin_name string, 2 content bytes
BundleHeaderProto: 1 num_shards int32, 2 endianness .Endianness, 3 version VersionDef
BundleHeaderProto.Endianness = 0 LITTLE, 1 BIG
BundleEntryProto: 1 dtype DataType, 2 shape TensorShapeProto, 3 shard_id int32, 4 offset int64, 5 size int64,
    6 crc32c fixed32, 7 slices TensorSliceProto*
TensorSliceProto: 1 extent .Extent*
TensorSliceProto.Extent: 1 start int64, 2 length int64|has_length_hack
SavedSliceMeta: 1 name string, 2 shape TensorShapeProto, 3 type DataType, 4 slice TensorSliceProto*
SavedTensorSliceMeta: 1 tensor SavedSliceMeta*, 2 versions VersionDef
SavedSlice: 1 name string, 2 slice TensorSliceProto, 3 data TensorProto
SavedTensorSlices: 1 meta SavedTensorSliceMeta, 2 data SavedSlice
SnapshotMetadataRecord: 1 graph_hash string, 2 run_id string, 3 creation_timestamp int64, 4 version int64,
    5 dtype DataType*, 6 num_elements int64, 1000 finalized bool
CheckpointState: 1 model_checkpoint_path string, 2 all_model_checkpoint_paths string*,
    3 all_model_checkpoint_timestamps double*, 4 last_preserved_timestamp double
"""
