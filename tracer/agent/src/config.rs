//! The agent's configuration: a TOML file, under the command line.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use gpu_offload_common::Problem;
use gpu_offload_ebpf::{MAX_CGROUPS, MAX_USERS};
use gpu_offload_probe::tuning::Tuning;
use gpu_offload_procfs::cgroup::{self, Cgroup};
use gpu_offload_recorder::options::{Options, parse_duration, parse_overhead};
use gpu_offload_recorder::target::filter::{Filter, Rules};
use gpu_offload_usage::spelling;
use nix::unistd::User;
use serde::Deserialize;

use crate::s3;

const STATE: &str = "/var/lib/gpu-offload";
const METRICS_PORT: u16 = 9841;
const CURE: &str = "correct the configuration; the sample agent.toml describes each key";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Text {
    host: Option<String>,
    max_overhead: Option<Scalar>,
    pause: Option<bool>,
    command_lines: bool,
    probe_fuse: bool,
    output: OutputText,
    s3: gpu_offload_s3::Overrides,
    include: RulesText,
    exclude: RulesText,
    metrics: MetricsText,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutputText {
    path: Option<PathBuf>,
    spool: Option<PathBuf>,
    rotate: Option<Scalar>,
    max_disk: Option<Scalar>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RulesText {
    users: Vec<UserText>,
    cgroups: Vec<PathBuf>,
    programs: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a user's name or number")]
enum UserText {
    Number(u32),
    Name(String),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct MetricsText {
    listen: Option<Scalar>,
}

/// A value that people write with quotes or without.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text or a number")]
enum Scalar {
    Text(String),
    Number(f64),
}

/// Where finished files go.
pub enum Destination {
    Folder(PathBuf),
    S3(Box<s3::Store>),
}

pub struct Config {
    pub host: String,
    pub destination: Destination,
    pub spool: PathBuf,
    pub rotate: Duration,
    pub max_disk: u64,
    pub filter: Filter,
    pub metrics: Option<SocketAddr>,
}

fn wrong(key: &str, why: impl Display) -> Problem {
    Problem::new(format!("bad {key}: {why}"), CURE)
}

/// The value of an optional key.
fn parsed<T>(
    key: &str,
    value: Option<Scalar>,
    parse: impl Fn(&str) -> Result<T, &'static str>,
) -> Result<Option<T>, Problem> {
    let text = value.map(|value| match value {
        Scalar::Text(text) => text,
        Scalar::Number(number) => number.to_string(),
    });
    text.map(|text| parse(&text).map_err(|why| wrong(key, format_args!("{why}, not {text:?}"))))
        .transpose()
}

impl Config {
    /// Reads the file that `options` name, and completes them from it.
    pub fn load(options: &mut Options) -> Result<Self, Problem> {
        let text = options.config.as_deref().map(Text::read).transpose()?;
        Self::of(text.unwrap_or_default(), options)
    }

    fn of(text: Text, options: &mut Options) -> Result<Self, Problem> {
        let limit = parsed("max_overhead", text.max_overhead, parse_overhead)?;
        let rotate = parsed("output.rotate", text.output.rotate, parse_duration)?;
        let rotate = rotate.unwrap_or(Duration::from_secs(15 * 60));
        let max_disk = parsed("output.max_disk", text.output.max_disk, parse_cap)?;
        let metrics = parsed("metrics.listen", text.metrics.listen, parse_address)?;
        options.max_overhead = options.max_overhead.or(limit);
        options.no_pause |= text.pause == Some(false);
        options.command_lines |= text.command_lines;
        options.tuning = Tuning {
            probes_fuse: text.probe_fuse,
            ..Tuning::AGENT
        };
        // A file can end only with an epoch.
        if rotate < Duration::from_secs(30) {
            options.tuning.epoch_shift = Tuning::TRACE.epoch_shift;
        }

        let own_name = || nix::unistd::gethostname().unwrap_or_default();
        let host = text
            .host
            .unwrap_or_else(|| own_name().to_string_lossy().into_owned());
        if !(1..=128).contains(&host.len()) {
            return Err(wrong("host", "expected a name of 1 to 128 bytes"));
        }
        let path = options.output.clone().or(text.output.path);
        let path = path.unwrap_or_else(|| Path::new(STATE).join("traces"));
        let (spool, destination) = match path.to_str().and_then(|url| url.split_once("://")) {
            Some(("s3" | "S3", place)) => (
                Path::new(STATE).join("spool"),
                Destination::S3(Box::new(s3::Store::new(place, text.s3)?)),
            ),
            None if let Err(why) = spelling::local_path(&path) => {
                return Err(wrong(
                    "output.path",
                    format_args!("{}: {why}", path.display()),
                ));
            }
            None if !path.as_os_str().is_empty() => (
                path.join(".spool")
                    .join(gpu_offload_format::host_folder(&host)),
                Destination::Folder(path),
            ),
            _ => {
                return Err(wrong(
                    "output.path",
                    "expected a folder or s3://BUCKET/PREFIX",
                ));
            }
        };

        let spool = text.output.spool.unwrap_or(spool);
        spelling::local_path(&spool)
            .map_err(|why| wrong("output.spool", format_args!("{}: {why}", spool.display())))?;

        let mut include = text.include;
        if let Some(given) = &options.cgroup {
            let path = Cgroup::open(given)?.path;
            include.cgroups = vec![path.canonicalize().unwrap_or(path)];
        }
        Ok(Self {
            host,
            destination,
            spool,
            rotate,
            max_disk: max_disk.unwrap_or(1 << 30),
            filter: Filter {
                include: include.resolve("include")?,
                exclude: text.exclude.resolve("exclude")?,
            },
            metrics: metrics.unwrap_or(Some((Ipv4Addr::LOCALHOST, METRICS_PORT).into())),
        })
    }
}

/// Reads a file of settings, which is never large.
fn read_small(path: &Path) -> io::Result<String> {
    const MOST_BYTES: u64 = 1 << 20;
    let mut text = String::new();
    if File::open(path)?
        .take(MOST_BYTES)
        .read_to_string(&mut text)? as u64
        == MOST_BYTES
    {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(text)
}

impl Text {
    fn read(path: &Path) -> Result<Self, Problem> {
        let text = read_small(path).map_err(|error| {
            Problem::new(
                format!("cannot read {}: {error}", path.display()),
                "give --config a TOML file that the agent may read",
            )
        })?;
        toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            let cause = format!("{}, line {line}: {}", path.display(), error.message());
            Problem::new(cause, CURE)
        })
    }
}

impl RulesText {
    fn resolve(self, table: &str) -> Result<Rules, Problem> {
        let (users, cgroups) = (format!("{table}.users"), format!("{table}.cgroups"));
        for (key, count, most) in [
            (&users, self.users.len(), MAX_USERS / 2),
            (&cgroups, self.cgroups.len(), MAX_CGROUPS),
        ] {
            if count > most as usize {
                return Err(wrong(key, format_args!("more than {most}")));
            }
        }
        if let Some(path) = self.programs.iter().find(|name| name.contains('/')) {
            let why = format_args!("expected a file's name without its folder, not {path:?}");
            return Err(wrong(&format!("{table}.programs"), why));
        }
        let uid = |user| match user {
            UserText::Number(uid) => Ok(uid),
            UserText::Name(name) => match User::from_name(&name) {
                Ok(Some(user)) => Ok(user.uid.as_raw()),
                _ => (name.parse()).map_err(|_| wrong(&users, format_args!("no user {name:?}"))),
            },
        };
        let group = |path: &PathBuf| {
            inner_path(path)
                .map_err(|why| wrong(&cgroups, format_args!("{}: {why}", path.display())))
        };
        Ok(Rules {
            users: self.users.into_iter().map(uid).collect::<Result<_, _>>()?,
            cgroups: self.cgroups.iter().map(group).collect::<Result<_, _>>()?,
            programs: self.programs,
        })
    }
}

/// A cgroup's path as `/proc/PID/cgroup` gives it.
fn inner_path(given: &Path) -> Result<PathBuf, &'static str> {
    let root = cgroup::unified_root().ok_or("cgroups of version 2 are not mounted")?;
    let path = Path::new("/").join(given.strip_prefix(root).unwrap_or(given));
    if path.starts_with(cgroup::ROOT) {
        Err("expected a cgroup of version 2")
    } else if path.components().any(|name| name == Component::ParentDir)
        || path.to_string_lossy().contains('*')
    {
        Err("expected a plain path, which stands for the groups below it too")
    } else {
        Ok(path)
    }
}

fn parse_cap(text: &str) -> Result<u64, &'static str> {
    spelling::size(text)
        .filter(|bytes| (65536..1 << 60).contains(bytes))
        .ok_or("expected a size of 64K or more, such as 500M or 2G")
}

/// A port alone is one on loopback.
fn parse_address(text: &str) -> Result<Option<SocketAddr>, &'static str> {
    let text = text.trim().to_lowercase();
    match text
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse::<u16>()
    {
        _ if text == "off" => Ok(None),
        Ok(port) => Ok(Some((Ipv4Addr::LOCALHOST, port).into())),
        _ => (text.parse().map(Some)).map_err(|_| "expected a port, ADDRESS:PORT or off"),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn load(text: &str, arguments: &[&str]) -> (Config, Options) {
        let mut options = Options::parse_from([&["agent", "--all"], arguments].concat());
        let config = Config::of(toml::from_str(text).unwrap(), &mut options).unwrap();
        (config, options)
    }

    #[test]
    fn the_sample_has_the_defaults_and_its_comments_have_real_keys() {
        let sample = include_str!("../dist/agent.toml");
        let [(sample_config, options), (default, _)] = [sample, ""].map(|text| load(text, &[]));
        let values = |config: &Config| (config.rotate, config.max_disk, config.metrics);
        assert_eq!(values(&sample_config), values(&default));
        assert_eq!(default.metrics, "127.0.0.1:9841".parse().ok());
        assert_eq!(options.limit(), Some(0.02));

        let uncommented = sample.replace("\n# ", "\n## ").replace("\n#", "\n");
        let text: Text = toml::from_str(&uncommented).unwrap();
        assert!(text.host.is_some() && !text.exclude.programs.is_empty());
    }

    #[test]
    fn values_are_taken_as_people_write_them() {
        for listen in [
            "9000",
            "'9000'",
            "'localhost:9000'",
            "':9000'",
            "'127.0.0.1:9000'",
        ] {
            assert_eq!(
                load(&format!("metrics.listen = {listen}"), &[]).0.metrics,
                "127.0.0.1:9000".parse().ok()
            );
        }
        let (config, options) = load(
            "max_overhead = 1.5\nmetrics.listen = 'OFF'\n[output]\nrotate = '1h30m'\nmax_disk = '8Gi'",
            &[],
        );
        assert_eq!(
            (
                options.limit(),
                config.metrics,
                config.rotate.as_secs(),
                config.max_disk
            ),
            (Some(0.015), None, 5400, 8 << 30)
        );
        for text in [
            "output.path = 's3:/bucket'",
            "output.path = '~/traces'",
            "output.spool = '~/spool'",
        ] {
            assert!(
                Config::of(
                    toml::from_str(text).unwrap(),
                    &mut Options::parse_from(["agent", "--all"])
                )
                .is_err()
            );
        }
    }

    #[test]
    fn the_command_line_overrides_the_file() {
        let text = "max_overhead = '5%'\nhost = 'a/b'\n[output]\npath = 'x'\nmax_disk = '2GiB'";
        assert_eq!(load(text, &[]).1.limit(), Some(0.05));
        let (config, options) = load(text, &["--max-overhead", "off", "-o", "y"]);
        assert_eq!((options.limit(), config.max_disk), (None, 2 << 30));
        assert_eq!(config.spool, Path::new("y/.spool/a_b"));
    }
}
