//! The command that offloads a program.

use gpu_offload_common::policy::Level;

use super::sums::Program;

/// A trace keeps no arguments, so `...` stands for them.
pub fn command((program, script): &Program, level: u8) -> String {
    let mut words = vec!["gpu-offload run".to_owned()];
    if level != Level::default().get() {
        words.push(format!("--level {level}"));
    }
    if program.starts_with('-') {
        words.push("--".into());
    }
    // Rscript runs as R.
    let by_rscript = program == "R" && !script.is_empty();
    words.push(quoted(if by_rscript { "Rscript" } else { program }));
    // A module with no dot in its name cannot be told from a script with no extension.
    if program.starts_with("py") && script.contains('.') && !script.ends_with(".py") {
        words.push("-m".into());
    }
    if !script.is_empty() {
        words.push(quoted(script));
    }
    words.join(" ") + " ..."
}

/// Names are chosen by whoever ran the program, and the command may be pasted into root's shell.
fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-+".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        // Unlike other shells, fish heeds a backslash within single quotes.
        let escaped = word.chars().map(|c| match c {
            '\'' | '\\' => format!(r"'\{c}'"),
            _ => c.to_string(),
        });
        format!("'{}'", escaped.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_is_safe_to_paste() {
        let of = |program: &str, script: &str, level| {
            super::command(&(program.into(), script.into()), level)
        };
        assert_eq!(of("solver", "", 5), "gpu-offload run solver ...");
        assert_eq!(
            of("python3", "a.b", 5),
            "gpu-offload run python3 -m a.b ..."
        );
        assert_eq!(
            of("R", "fit.R", 8),
            "gpu-offload run --level 8 Rscript fit.R ..."
        );
        assert_eq!(
            of("-x", "a'; $(b)", 5),
            r"gpu-offload run -- -x 'a'\''; $(b)' ..."
        );
    }
}
