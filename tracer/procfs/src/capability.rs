//! This process's own capabilities.

pub const SYS_PTRACE: u32 = 19;
pub const SYS_ADMIN: u32 = 21;
pub const PERFMON: u32 = 38;
pub const BPF: u32 = 39;

pub fn has(capability: u32) -> bool {
    let status = crate::process::Status::of("self");
    let effective = status.and_then(|status| u64::from_str_radix(status.word("CapEff")?, 16).ok());
    effective.is_some_and(|bits| bits >> capability & 1 != 0)
}
