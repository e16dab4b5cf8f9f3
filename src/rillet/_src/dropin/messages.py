"""The modules that TensorFlow generates from its `.proto` files, such as `tensorflow.core.util.event_pb2`."""

from __future__ import annotations

from typing import Any

from rillet._src.codecs import protos
from rillet._src.dropin.deferred import Deferred

_FILES = {
    "core.example.example": "Example SequenceExample",
    "core.example.feature": "BytesList Feature FeatureList FeatureLists Features FloatList Int64List",
    "core.framework.attr_value": "AttrValue NameAttrList",
    "core.framework.full_type": "FullTypeDef FullTypeId",
    "core.framework.function": "FunctionDef FunctionDefLibrary GradientDef RegisteredGradient",
    "core.framework.graph": "GraphDef",
    "core.framework.graph_debug_info": "GraphDebugInfo",
    "core.framework.node_def": "NodeDef",
    "core.framework.op_def": "OpDef OpDeprecation OpList",
    "core.framework.resource_handle": "ResourceHandleProto",
    "core.framework.summary": "DataClass HistogramProto Summary SummaryMetadata",
    "core.framework.tensor": "TensorProto VariantTensorDataProto",
    "core.framework.tensor_shape": "TensorShapeProto",
    "core.framework.types": "DataType",
    "core.framework.variable": "SaveSliceInfoDef VariableAggregation VariableDef VariableSynchronization",
    "core.framework.versions": "VersionDef",
    "core.protobuf.cluster": "ClusterDef JobDef",
    "core.protobuf.config": "ConfigProto GPUOptions GraphOptions OptimizerOptions RunMetadata RunOptions "
    "SessionMetadata ThreadPoolOptionProto",
    "core.protobuf.meta_graph": "AssetFileDef CollectionDef MetaGraphDef SignatureDef TensorInfo",
    "core.protobuf.rewriter_config": "RewriterConfig",
    "core.protobuf.saved_model": "SavedModel",
    "core.protobuf.saved_object_graph": "CapturedTensor FunctionSpec SaveableObject SavedAsset "
    "SavedBareConcreteFunction SavedConcreteFunction SavedConstant SavedFunction SavedObject SavedObjectGraph "
    "SavedResource SavedUserObject SavedVariable",
    "core.protobuf.saver": "SaverDef",
    "core.protobuf.struct": "BoundedTensorSpecProto DictValue ListValue NamedTupleValue NoneValue PairValue "
    "StructuredValue TensorSpecProto TupleValue TypeSpecProto",
    "core.protobuf.trackable_object_graph": "RegisteredSaver TrackableObjectGraph",
    "core.util.event": "Event LogMessage SessionLog SourceMetadata TaggedRunMetadata",
    "python.training.checkpoint_state": "CheckpointState",
}


def _names(declared: str) -> dict[str, Any]:
    """One file's message classes, its enums and their values."""
    found: dict[str, Any] = {}
    for name in declared.split():
        enum = protos.enum(name)
        found |= {name: enum, **dict(enum.items())} if enum else {name: getattr(protos, name)}
    return found


MODULES = {f"{path}_pb2": Deferred(_names, names) for path, names in _FILES.items()}
