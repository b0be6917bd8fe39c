//! Recognising a command again without keeping its arguments, which can hold secrets.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};

/// What is kept of a command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The program's file name.
    pub program: String,
    /// The file name of an interpreter's script, or its module.
    pub script: Option<String>,
    /// 32 hexadecimal digits that stand for the script or program, its arguments and its folder.
    ///
    /// The interpreter and its options are left out, so `./job.py 3` as typed and
    /// `/usr/bin/python3 ./job.py 3` as the kernel runs it have the same hash.
    pub hash: String,
}

impl Identity {
    /// The identity of `argv` run in the folder `cwd`.
    pub fn of(argv: &[impl AsRef<OsStr>], cwd: &Path) -> Self {
        let words: Vec<&[u8]> = argv.iter().map(|word| word.as_ref().as_bytes()).collect();
        let (program, arguments) = words
            .split_first()
            .map_or((&[][..], &[][..]), |(p, rest)| (file_name(p), rest));
        let script = find_script(program, arguments);
        let (subject, arguments) = script.unwrap_or((program, arguments));

        let mut hasher = Sha256::new();
        for word in [cwd.as_os_str().as_bytes(), subject]
            .iter()
            .chain(arguments)
        {
            hasher.update(word);
            hasher.update([0]);
        }
        let hash = hasher.finalize()[..16]
            .iter()
            .fold(String::new(), |mut hex, byte| {
                // Writing to a String cannot fail.
                let _ = write!(hex, "{byte:02x}");
                hex
            });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            program: text(program),
            script: script.map(|(name, _)| text(name)),
            hash,
        }
    }

    /// What tells one process of a job from another: its script, or else its program.
    pub fn program_key(&self) -> &str {
        self.script.as_deref().unwrap_or(&self.program)
    }
}

/// A script's name and the arguments after it.
type Script<'a> = (&'a [u8], &'a [&'a [u8]]);

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

fn find_script<'a>(program: &[u8], arguments: &'a [&'a [u8]]) -> Option<Script<'a>> {
    match program {
        _ if program.starts_with(b"python") || program.starts_with(b"pypy") => {
            python_script(arguments)
        }
        _ if program.starts_with(b"octave") => script_ending(b".m", arguments),
        b"R" | b"Rscript" => script_ending(b".r", arguments),
        b"julia" => script_ending(b".jl", arguments),
        _ => None,
    }
}

fn python_script<'a>(mut arguments: &'a [&'a [u8]]) -> Option<Script<'a>> {
    loop {
        let (&word, rest) = arguments.split_first()?;
        arguments = rest;
        let letters = match word {
            b"-" => return None,
            [b'-', b'-', ..] => continue,
            [b'-', letters @ ..] => letters,
            _ => return Some((file_name(word), rest)),
        };
        // Short options can be run together; the first that takes a value ends the run.
        let Some(at) = letters.iter().position(|letter| b"cmWX".contains(letter)) else {
            continue;
        };
        let mut value = &letters[at + 1..];
        if value.is_empty() {
            (value, arguments) = rest.split_first().map(|(&value, rest)| (value, rest))?;
        }
        match letters[at] {
            b'c' => return None,
            b'm' => return Some((value, arguments)),
            _ => {}
        }
    }
}

fn script_ending<'a>(extension: &[u8], arguments: &'a [&'a [u8]]) -> Option<Script<'a>> {
    let at = arguments
        .iter()
        .take_while(|word| !matches!(**word, b"-e" | b"--eval"))
        .position(|word| {
            word.to_ascii_lowercase().ends_with(extension)
                && (!word.starts_with(b"-") || word.starts_with(b"--file="))
        })?;
    // Rscript rewrites `job.R 3` as `--file=job.R --args 3`.
    let name = file_name(
        arguments[at]
            .strip_prefix(b"--file=")
            .unwrap_or(arguments[at]),
    );
    let rest = &arguments[at + 1..];
    Some((name, rest.strip_prefix(&[&b"--args"[..]]).unwrap_or(rest)))
}
