"""Caffe's protobuf messages."""

from typing import Any

from lionet._host.protobuf import Schema

_ENUMS = {
    "Phase": "TRAIN TEST",
    "Engine": "DEFAULT CAFFE CUDNN MKL2017 MKLDNN",
    "DimCheckMode": "STRICT PERMISSIVE",
    "VarianceNorm": "FAN_IN FAN_OUT AVERAGE",
    "EltwiseOp": "PROD SUM MAX",
    "ReductionOp": "SUM=1 ASUM=2 SUMSQ=3 MEAN=4",
    "NormRegion": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "NormalizationMode": "FULL VALID BATCH_SIZE NONE",
    "PoolMethod": "MAX AVE STOCHASTIC",
    "RoundMode": "CEIL FLOOR",
    "SnapshotFormat": "HDF5 BINARYPROTO",
    "SolverMode": "CPU GPU",
    "SolverType": "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM",
    "LayerType": """NONE ACCURACY BNLL CONCAT CONVOLUTION DATA DROPOUT EUCLIDEAN_LOSS FLATTEN HDF5_DATA HDF5_OUTPUT
        IM2COL IMAGE_DATA INFOGAIN_LOSS INNER_PRODUCT LRN MULTINOMIAL_LOGISTIC_LOSS POOLING RELU SIGMOID SOFTMAX
        SOFTMAX_LOSS SPLIT TANH WINDOW_DATA ELTWISE POWER SIGMOID_CROSS_ENTROPY_LOSS HINGE_LOSS MEMORY_DATA ARGMAX
        THRESHOLD DUMMY_DATA SLICE MVN ABSVAL SILENCE CONTRASTIVE_LOSS EXP DECONVOLUTION""",
}

# The settings of each kind of layer: the field's name less "_param", and its number in the present and the V1 form.
_SETTINGS = {
    "transform": ("TransformationParameter", 100, 36),
    "loss": ("LossParameter", 101, 42),
    "argmax": ("ArgMaxParameter", 103, 23),
    "concat": ("ConcatParameter", 104, 9),
    "convolution": ("ConvolutionParameter", 106, 10),
    "data": ("DataParameter", 107, 11),
    "image_data": ("DataParameter", 115, 15),
    "window_data": ("DataParameter", 129, 20),
    "dropout": ("DropoutParameter", 108, 12),
    "eltwise": ("EltwiseParameter", 110, 24),
    "exp": ("ExpParameter", 111, 41),
    "inner_product": ("InnerProductParameter", 117, 17),
    "lrn": ("LRNParameter", 118, 18),
    "mvn": ("MVNParameter", 120, 34),
    "pooling": ("PoolingParameter", 121, 19),
    "power": ("PowerParameter", 122, 21),
    "relu": ("ReLUParameter", 123, 30),
    "sigmoid": ("EngineParameter", 124, 38),
    "softmax": ("SoftmaxParameter", 125, 39),
    "slice": ("SliceParameter", 126, 31),
    "tanh": ("EngineParameter", 127, 37),
    "threshold": ("ThresholdParameter", 128, 25),
    "prelu": ("PReLUParameter", 131, None),
    "reshape": ("ReshapeParameter", 133, None),
    "log": ("ExpParameter", 134, None),
    "flatten": ("FlattenParameter", 135, None),
    "reduction": ("ReductionParameter", 136, None),
    "embed": ("EmbedParameter", 137, None),
    "tile": ("TileParameter", 138, None),
    "batch_norm": ("BatchNormParameter", 139, None),
    "elu": ("ELUParameter", 140, None),
    "bias": ("BiasParameter", 141, None),
    "scale": ("ScaleParameter", 142, None),
    "input": ("InputParameter", 143, None),
    "crop": ("CropParameter", 144, None),
    "swish": ("SwishParameter", 147, None),
    "clip": ("ClipParameter", 148, None),
    "permute": ("PermuteParameter", 202, None),
}

_MESSAGES = {
    "NetParameter": """1 name string; 2 layers V1LayerParameter[]; 3 input string[]; 4 input_dim int32[];
        5 force_backward bool; 6 state NetState; 7 debug_info bool; 8 input_shape BlobShape[];
        100 layer LayerParameter[]""",
    "LayerParameter": """1 name string; 2 type string; 3 bottom string[]; 4 top string[]; 5 loss_weight float[];
        6 param ParamSpec[]; 7 blobs BlobProto[]; 8 include NetStateRule[]; 9 exclude NetStateRule[]; 10 phase Phase;
        11 propagate_down bool[];"""
    + "".join(f"{number} {name}_param {kind};" for name, (kind, number, _) in _SETTINGS.items()),
    "V1LayerParameter": """2 bottom string[]; 3 top string[]; 4 name string; 5 type LayerType; 6 blobs BlobProto[];
        7 blobs_lr float[]; 8 weight_decay float[]; 32 include NetStateRule[]; 33 exclude NetStateRule[];
        35 loss_weight float[]; 1001 param string[]; 1002 blob_share_mode DimCheckMode[];"""
    + "".join(f"{number} {name}_param {kind};" for name, (kind, _, number) in _SETTINGS.items() if number),
    # A caffemodel with all but its weights skipped, since forks give the other numbers meanings of their own.
    "Weights": "2 layers V1LayerWeights[]; 100 layer LayerWeights[]",
    "LayerWeights": "1 name string; 7 blobs BlobProto[]",
    "V1LayerWeights": "4 name string; 6 blobs BlobProto[]",
    "BlobProto": """1 num int32; 2 channels int32; 3 height int32; 4 width int32; 5 data float[packed];
        6 diff float[packed]; 7 shape BlobShape; 8 double_data double[packed]; 9 double_diff double[packed]""",
    "BlobShape": "1 dim int64[]",
    "FillerParameter": """1 type string=constant; 2 value float; 3 min float; 4 max float=1; 5 mean float;
        6 std float=1; 7 sparse int32=-1; 8 variance_norm VarianceNorm""",
    "ParamSpec": "1 name string; 2 share_mode DimCheckMode; 3 lr_mult float=1; 4 decay_mult float=1",
    "NetState": "1 phase Phase=TEST; 2 level int32; 3 stage string[]",
    "NetStateRule": "1 phase Phase; 2 min_level int32; 3 max_level int32; 4 stage string[]; 5 not_stage string[]",
    "TransformationParameter": """1 scale float=1; 2 mirror bool; 3 crop_size uint32; 4 mean_file string;
        5 mean_value float[]; 6 force_color bool; 7 force_gray bool""",
    "ArgMaxParameter": "1 out_max_val bool; 2 top_k uint32=1; 3 axis int32",
    "BatchNormParameter": """1 use_global_stats bool; 2 moving_average_fraction float=0.999; 3 eps float=1e-05;
        15 engine Engine""",
    "BiasParameter": "1 axis int32=1; 2 num_axes int32=1; 3 filler FillerParameter",
    "ClipParameter": "1 min float; 2 max float",
    "ConcatParameter": "1 concat_dim uint32=1; 2 axis int32=1",
    "ConvolutionParameter": """1 num_output uint32; 2 bias_term bool=true; 3 pad uint32[]; 4 kernel_size uint32[];
        5 group uint32=1; 6 stride uint32[]; 7 weight_filler FillerParameter; 8 bias_filler FillerParameter;
        9 pad_h uint32; 10 pad_w uint32; 11 kernel_h uint32; 12 kernel_w uint32; 13 stride_h uint32;
        14 stride_w uint32; 15 engine Engine; 16 axis int32=1; 17 force_nd_im2col bool; 18 dilation uint32[]""",
    "CropParameter": "1 axis int32=2; 2 offset uint32[]",
    # Of the data layers' settings, those that change an image. They are only ever read from text.
    "DataParameter": """2 scale float=1; 3 mean_file string; 5 crop_size uint32; 6 mirror bool; 9 new_height uint32;
        10 new_width uint32; 11 is_color bool=true""",
    "DropoutParameter": "1 dropout_ratio float=0.5",
    "EltwiseParameter": "1 operation EltwiseOp=SUM; 2 coeff float[]; 3 stable_prod_grad bool=true",
    "ELUParameter": "1 alpha float=1",
    "EmbedParameter": """1 num_output uint32; 2 input_dim uint32; 3 bias_term bool=true;
        4 weight_filler FillerParameter; 5 bias_filler FillerParameter""",
    "EngineParameter": "1 engine Engine",
    "ExpParameter": "1 base float=-1; 2 scale float=1; 3 shift float",
    "FlattenParameter": "1 axis int32=1; 2 end_axis int32=-1",
    "InnerProductParameter": """1 num_output uint32; 2 bias_term bool=true; 3 weight_filler FillerParameter;
        4 bias_filler FillerParameter; 5 axis int32=1; 6 transpose bool""",
    "InputParameter": "1 shape BlobShape[]",
    "LossParameter": "1 ignore_label int32; 2 normalize bool; 3 normalization NormalizationMode=VALID",
    "LRNParameter": """1 local_size uint32=5; 2 alpha float=1; 3 beta float=0.75; 4 norm_region NormRegion;
        5 k float=1; 6 engine Engine""",
    "MVNParameter": "1 normalize_variance bool=true; 2 across_channels bool; 3 eps float=1e-09",
    "PermuteParameter": "1 order uint32[]",
    # ceil_mode is what the fork behind the published DenseNets has for round_mode.
    "PoolingParameter": """1 pool PoolMethod; 2 kernel_size uint32; 3 stride uint32=1; 4 pad uint32; 5 kernel_h uint32;
        6 kernel_w uint32; 7 stride_h uint32; 8 stride_w uint32; 9 pad_h uint32; 10 pad_w uint32; 11 engine Engine;
        12 global_pooling bool; 13 round_mode RoundMode; 1013 ceil_mode bool=true""",
    "PowerParameter": "1 power float=1; 2 scale float=1; 3 shift float",
    "PReLUParameter": "1 filler FillerParameter; 2 channel_shared bool",
    "ReductionParameter": "1 operation ReductionOp; 2 axis int32; 3 coeff float=1",
    "ReLUParameter": "1 negative_slope float; 2 engine Engine",
    "ReshapeParameter": "1 shape BlobShape; 2 axis int32; 3 num_axes int32=-1",
    "ScaleParameter": """1 axis int32=1; 2 num_axes int32=1; 3 filler FillerParameter; 4 bias_term bool;
        5 bias_filler FillerParameter""",
    "SliceParameter": "1 slice_dim uint32=1; 2 slice_point uint32[]; 3 axis int32=1",
    "SoftmaxParameter": "1 engine Engine; 2 axis int32=1",
    "SwishParameter": "1 beta float=1",
    "ThresholdParameter": "1 threshold float",
    "TileParameter": "1 axis int32=1; 2 tiles int32",
    # Real numbers are doubles here, so that a rate of 0.01 reads as 0.01. A solver is only ever text.
    "SolverParameter": """1 train_net string; 2 test_net string[]; 3 test_iter int32[]; 4 test_interval int32;
        5 base_lr double; 6 display int32; 7 max_iter int32; 8 lr_policy string; 9 gamma double; 10 power double;
        11 momentum double; 12 weight_decay double; 13 stepsize int32; 14 snapshot int32; 15 snapshot_prefix string;
        16 snapshot_diff bool; 17 solver_mode SolverMode=GPU; 18 device_id int32; 19 test_compute_loss bool;
        20 random_seed int64=-1; 21 train_net_param NetParameter; 22 test_net_param NetParameter[]; 23 debug_info bool;
        24 net string; 25 net_param NetParameter; 26 train_state NetState; 27 test_state NetState[];
        28 snapshot_after_train bool=true; 29 regularization_type string=L2; 30 solver_type SolverType;
        31 delta double=1e-08; 32 test_initialization bool=true; 33 average_loss int32=1; 34 stepvalue int32[];
        35 clip_gradients double=-1; 36 iter_size int32=1; 37 snapshot_format SnapshotFormat=BINARYPROTO;
        38 rms_decay double=0.99; 39 momentum2 double=0.999; 40 type string=SGD; 41 layer_wise_reduce bool=true;
        42 weights string[]""",
}

SCHEMA = Schema("caffe", _MESSAGES, _ENUMS)


def new(kind: str) -> Any:
    """An empty message."""
    return SCHEMA[kind]()


def choice(message: Any, field: str) -> str:
    """The name of an enum field's value."""
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)
