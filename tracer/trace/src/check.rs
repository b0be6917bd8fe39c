//! `--check`: trying each requirement, for `gpu-offload doctor`.

use std::io::Write;
use std::process::ExitCode;

use gpu_offload_common::Problem;
use gpu_offload_probe::kernel::links::Method;
use gpu_offload_probe::kernel::{self, Kernel};
use gpu_offload_probe::pause;
use gpu_offload_procfs::capability::{self, SYS_PTRACE};
use gpu_offload_recorder::options::Options;
use serde_json::json;

/// Prints one line, and gives whether the requirement is met.
fn print(name: &str, result: Result<String, Problem>) -> bool {
    let line = match &result {
        Ok(detail) => json!({"name": name, "ok": true, "detail": detail, "cure": null}),
        Err(problem) => {
            json!({"name": name, "ok": false, "detail": problem.cause, "cure": problem.cure})
        }
    };
    // The reader may have gone.
    let _ = writeln!(std::io::stdout(), "{line}");
    result.is_ok()
}

/// Fails if tracing cannot work. What would only work less well is said in a detail.
pub fn run(options: &Options) -> ExitCode {
    gpu_offload_recorder::messages::log_to_stderr(options.verbose);
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let machine = kernel::check_machine().and_then(|()| kernel::read_offsets());
    let ready = print(
        "kernel",
        machine.map(|_| format!("Linux {} on x86-64, with BTF", release.trim())),
    ) & print(
        "privileges",
        kernel::check_privileges().map(|()| privileges()),
    );
    if ready && try_probes(options) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn privileges() -> String {
    let whose = if capability::has(SYS_PTRACE) {
        "any process"
    } else {
        "this user's processes only (no CAP_SYS_PTRACE)"
    };
    format!("may load probes and trace {whose}")
}

fn try_probes(options: &Options) -> bool {
    let mut kernel = match Kernel::load(&options.kernel()) {
        Ok(kernel) => kernel,
        Err(problem) => return print("uprobes", Err(problem)),
    };
    let cost_us = kernel
        .globals
        .cost_ns
        .iter()
        .map(|cost| cost.get())
        .sum::<u64>() as f64
        / 1000.0;
    let links = match kernel.linker.method {
        Method::Multi => "the multi link",
        Method::Perf(_) => "perf links, which are slow to remove (Linux 6.10 has the multi link)",
    };
    let pausing = match (kernel.can_wait, pause::cpus().len()) {
        (true, 2..) => "new processes and libraries are probed before they run",
        (false, _) => {
            "new processes and libraries are probed a moment late (Linux 5.17 avoids that)"
        }
        (true, _) => {
            "new processes and libraries are probed a moment late (a second CPU avoids that)"
        }
    };
    print(
        "uprobes",
        Ok(format!(
            "work through {links}; a probed call costs {cost_us:.1} µs"
        )),
    ) & print(
        "tracepoints",
        kernel.watch_processes().map(|()| pausing.into()),
    ) & print(
        "cpu samples",
        kernel
            .sample_cpus(options.tuning.sample_ns)
            .map(|()| "software perf events work".into()),
    )
}
