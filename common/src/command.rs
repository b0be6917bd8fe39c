//! Recognising a command again without keeping its arguments, which can hold secrets.

mod key;

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

pub use self::key::Key;

const HASH_BYTES: usize = 16;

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
    /// `/usr/bin/python3 ./job.py 3` as the kernel runs it have the same hash. Anyone can test a
    /// guess against it, so it goes into a trace only by way of a [`Key`].
    pub hash: String,
}

impl Identity {
    /// The identity of `argv` run in the folder `cwd`.
    pub fn of(argv: &[impl AsRef<OsStr>], cwd: &Path) -> Self {
        let words: Vec<&[u8]> = argv.iter().map(|word| word.as_ref().as_bytes()).collect();
        let (program, arguments) = split_program(&words);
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
        let script = script.filter(|(name, after)| {
            !name.is_empty() && is_surely_script(program, &words[1..words.len() - after.len()])
        });
        Self {
            program: text(program),
            script: script.map(|(name, _)| text(name)),
            hash: hex(&hasher.finalize()[..HASH_BYTES]),
        }
    }

    /// The word of `argv` that is most likely its script. Unlike [`Identity::script`] it may be a
    /// mere argument, so it is for matching and never for storing.
    pub fn likely_script(argv: &[impl AsRef<OsStr>]) -> Option<String> {
        let words: Vec<&[u8]> = argv.iter().map(|word| word.as_ref().as_bytes()).collect();
        let (program, arguments) = split_program(&words);
        find_script(program, arguments).map(|(name, _)| text(name))
    }

    /// Takes the names of a process from its `executable` if its first word is not a name of that
    /// file. The word is then a title, which can hold arguments. `executed` gives the path that
    /// was passed to `exec`.
    pub fn without_title(
        self,
        executable: &Path,
        executed: impl FnOnce() -> Option<PathBuf>,
    ) -> Self {
        let name = |path: &Path| text(file_name(path.as_os_str().as_bytes()));
        let own = name(executable);
        let own = own.strip_suffix(" (deleted)").unwrap_or(&own);
        // Links such as `python3` lead to longer names, and a part of the name gives nothing away.
        let is_part = !self.program.is_empty() && own.starts_with(&self.program);
        if is_part || executed().is_some_and(|path| name(&path) == self.program) {
            return self;
        }
        Self {
            program: own.to_owned(),
            script: None,
            ..self
        }
    }

    /// The interpreter that it is, if any.
    pub fn language(&self) -> Option<&'static str> {
        let is_r = ["R", "Rscript"].contains(&self.program.as_str());
        let others = ["python", "pypy", "julia", "octave"];
        others
            .into_iter()
            .find(|it| self.program.starts_with(it))
            .or(is_r.then_some("R"))
    }

    /// Whether it is an interpreter that runs no file of its own, but a line of code or a package's inner module.
    pub fn is_worker(&self) -> bool {
        let is_file = |it: &str| {
            [".py", ".r", ".jl", ".m"]
                .iter()
                .any(|end| it.to_lowercase().ends_with(end))
        };
        self.language().is_some()
            && self
                .script
                .as_deref()
                .is_none_or(|it| it.contains('.') && !is_file(it))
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

/// The program's file name, and its arguments.
fn split_program<'a>(words: &'a [&'a [u8]]) -> (&'a [u8], &'a [&'a [u8]]) {
    let parts = words.split_first();
    parts.map_or((&[], &[]), |(program, rest)| (file_name(program), rest))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut hex, byte| {
        // Writing to a String cannot fail.
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// Whether the last of `words`, which [`find_script`] has chosen, cannot be a mere argument. That
/// function guesses, and must go on guessing alike, since stored hashes rest on it.
fn is_surely_script(program: &[u8], words: &[&[u8]]) -> bool {
    // Such as `python3.13t` and `octave-cli-9.2.0`, but not `python-worker`.
    let version = program.iter().position(u8::is_ascii_digit);
    let (name, version) = program.split_at(version.unwrap_or(program.len()));
    if version.iter().filter(|it| it.is_ascii_alphabetic()).count() > 2 {
        return false;
    }
    let is_count = |word: &[u8]| word == b"auto" || word.iter().all(u8::is_ascii_digit);
    let is_option = |word: &[u8]| {
        let ends_options = matches!(word, b"-" | b"-E" | b"--args")
            || [&b"--file="[..], b"--eval", b"--print"]
                .iter()
                .any(|it| word.starts_with(it));
        word.starts_with(b"-") && !ends_options
    };
    match name.strip_suffix(b"-").unwrap_or(name) {
        b"python" | b"pypy" => !words.contains(&&b"--check-hash-based-pycs"[..]),
        b"R" | b"Rscript" | b"julia" | b"octave" | b"octave-cli" | b"octave-gui" => {
            let words = words.strip_suffix(&[&b"--args"[..]]).unwrap_or(words);
            let mut before = words.iter().rev().skip(1);
            before.all(|word| is_option(word) || is_count(word))
        }
        _ => false,
    }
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
