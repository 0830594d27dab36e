"""All that differs between a kernel in OpenCL and in CUDA: its preamble."""

_SHARED = """
typedef unsigned char u8;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef float f32;
FUNCTION f32 from_bfloat16(u16 bits) { return FLOAT_OF((u32)bits << 16); }
FUNCTION u16 to_bfloat16(f32 x) { return x != x ? 0x7FC0 : (BITS_OF(x) + 0x7FFF + (BITS_OF(x) >> 16 & 1)) >> 16; }
"""

# Both dialects turn off FMA contraction (CUDA by a flag), so that a value has the same bits in every kernel
# that computes it. A buffer is a pointer and an offset here, since OpenCL's host cannot add the two.
_OPENCL = """
#pragma OPENCL FP_CONTRACT OFF
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define SHARED __local ALIGNED(16)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define THREAD get_local_id(0)
#define GROUP get_group_id(0)
#define BUFFER(name) __global u8* name, i64 name##_offset
#define START(name) (name + name##_offset)
#define BITS_OF(x) as_uint(x)
#define FLOAT_OF(bits) as_float((u32)(bits))
typedef long i64;
typedef unsigned long u64;
FUNCTION float from_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
FUNCTION ushort to_float16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
"""

_CUDA = """
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FUNCTION static __device__ inline
#define GLOBAL
#define ALIGNED(bytes) __align__(bytes)
#define SHARED __shared__ ALIGNED(16)
#define SYNC() __syncthreads()
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define BUFFER(name) u8* name
#define START(name) name
#define BITS_OF(x) __float_as_uint(x)
#define FLOAT_OF(bits) __uint_as_float(bits)
typedef long long i64;
typedef unsigned long long u64;
typedef double f64;
"""

# As cuda_fp16.h has them, which would take longer to read than the kernels take to compile.
CUDA_HALVES = """
FUNCTION f32 from_float16(u16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
FUNCTION u16 to_float16(f32 x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
"""

CUDA = _CUDA + _SHARED + CUDA_HALVES
OPENCL = _OPENCL + _SHARED + "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double f64;\n"
OPENCL_WITHOUT_FLOAT64 = _OPENCL + _SHARED + "typedef u64 f64;\n"  # which can still be copied
