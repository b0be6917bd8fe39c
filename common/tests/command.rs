//! Recognising commands.

use std::path::Path;

use gpu_offload_common::command::Identity;

fn identity(line: &str) -> Identity {
    Identity::of(&line.split(' ').collect::<Vec<_>>(), Path::new("/home/job"))
}

#[test]
fn a_command_as_typed_is_the_command_as_run() {
    let pairs = [
        ("./job.py 3", "/usr/bin/python3 ./job.py 3"),
        (
            "python job.py 3",
            "/opt/env/bin/python3.12 -u -X dev job.py 3",
        ),
        (
            "Rscript job.R 3",
            "/usr/lib/R/bin/exec/R --no-echo --no-restore --file=job.R --args 3",
        ),
        ("octave job.m", "/usr/bin/octave-cli --no-gui job.m"),
        ("python -m pkg.tool", "python3 -umpkg.tool"),
    ];
    for (typed, run) in pairs {
        assert_eq!(identity(typed).hash, identity(run).hash, "{typed}");
        assert_eq!(identity(typed).program_key(), identity(run).program_key());
    }
}

#[test]
fn arguments_and_the_folder_tell_commands_apart() {
    let elsewhere = Identity::of(&["python", "job.py", "3"], Path::new("/tmp"));
    for other in [
        identity("python job.py 4"),
        identity("python job.py"),
        identity("python other.py 3"),
        elsewhere,
    ] {
        assert_ne!(identity("python job.py 3").hash, other.hash);
    }
}

#[test]
fn code_and_arguments_are_never_taken_for_a_script() {
    for line in [
        "python -c secret",
        "python -uc secret",
        "python - secret",
        "octave --eval secret.m",
        "solver secret.py",
    ] {
        assert_eq!(identity(line).script, None, "{line}");
    }
}

/// Stored verdicts and traces hold these hashes.
#[test]
fn hashes_never_change() {
    assert_eq!(
        identity("python job.py 3").hash,
        "7f75b564524ee4f9b7b5d7b230f96c21"
    );
}
