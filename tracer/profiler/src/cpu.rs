//! What this machine's CPU can do, by which a library is judged.

use std::arch::asm;
use std::fs;
use std::time::Instant;

use gpu_offload_common::machine;
use gpu_offload_format::Cpu;

/// Each is of twelve instructions that do not wait for each other. They take a millisecond or two.
const ROUNDS: u64 = 400_000;
/// The first warms the vector units up, and any may be interrupted.
const TRIES: usize = 4;

/// Takes a few milliseconds.
pub fn describe_cpu() -> Cpu {
    let vector_bits = match () {
        () if is_x86_feature_detected!("avx512f") => 512,
        () if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => 256,
        () => 128,
    };
    let rate = |_| {
        let began = Instant::now();
        compute(vector_bits) / began.elapsed().as_secs_f64()
    };
    let has_siblings = fs::read_to_string("/sys/devices/system/cpu/smt/active");
    Cpu {
        model: machine::installed_cpu().unwrap_or_default(),
        vector_bits,
        core_flops: (0..TRIES).map(rate).fold(0.0, f64::max).round(),
        threads_per_core: 1 + u32::from(has_siblings.is_ok_and(|it| it.trim() == "1")),
    }
}

/// Gives the number of operations.
#[allow(unsafe_code, reason = "no compiler may change these loops")]
fn compute(vector_bits: u32) -> f64 {
    macro_rules! repeat {
        ($clear:literal, $work:literal, $end:literal) => {
            asm!(
                ".irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12", $clear, ".endr",
                "2:", ".irp r, 0,1,2,3,4,5,6,7,8,9,10,11", $work, ".endr", "dec rcx", "jnz 2b", $end,
                inout("rcx") ROUNDS => _, clobber_abi("C"), options(nomem, nostack),
            )
        };
    }
    // SAFETY: the CPU has vectors of this width, and the loops change only registers that are declared.
    unsafe {
        match vector_bits {
            512 => repeat!(
                r"vxorpd xmm\r, xmm\r, xmm\r",
                r"vfmadd231pd zmm\r, zmm12, zmm12",
                "vzeroupper"
            ),
            256 => repeat!(
                r"vxorpd xmm\r, xmm\r, xmm\r",
                r"vfmadd231pd ymm\r, ymm12, ymm12",
                "vzeroupper"
            ),
            _ => repeat!(r"xorpd xmm\r, xmm\r", r"mulpd xmm\r, xmm12", ""),
        }
    }
    let fused = if vector_bits > 128 { 2 } else { 1 };
    (ROUNDS * u64::from(12 * fused * vector_bits / 64)) as f64
}
