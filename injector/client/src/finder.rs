//! Finding a process's server, and starting one if there is none.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use gpu_offload_call::{limits, may_stay_mapped};
use gpu_offload_common::{Problem, Reason};
use gpu_offload_protocol::server::{Addresses, Channel, Launch, Refusal, socket};

use crate::connection::{Connection, SILENCE};
use crate::spawn::Spawner;

/// How long a job's server waits for its next client, such as the next pool's workers.
const LINGER: Duration = Duration::from_secs(10);
/// How often, and how many times, a server that has just been started is looked for.
const POLL: Duration = Duration::from_micros(500);
const POLLS: u32 = 20_000;

/// Makes connections for a process whose [settings](gpu_offload_protocol::server::settings_in_environment) stay the same.
pub struct Finder {
    program: PathBuf,
    cuda_folders: Vec<PathBuf>,
    job: u32,
    /// The addresses that are still worth trying.
    standing: Option<String>,
    of_job: Vec<String>,
    spawner: Spawner,
}

impl Finder {
    /// For the server in the file `program`. See [`Launch`] for the others.
    pub fn new(program: &Path, cuda_folders: Vec<PathBuf>, job: u32) -> Result<Self, Problem> {
        let addresses =
            Addresses::new(program, &cuda_folders).map_err(|error| unusable(program, &error))?;
        Ok(Self {
            program: program.into(),
            cuda_folders,
            job,
            of_job: addresses.of_job().collect(),
            standing: Some(addresses.standing),
            spawner: Spawner::default(),
        })
    }

    /// The same, but for a new server that no other process will find.
    pub fn private(mut self, name: &str) -> Self {
        self.standing = None;
        self.of_job
            .iter_mut()
            .for_each(|it| *it += &format!("/{}/{name}", self.job));
        self.job = 0;
        self
    }

    /// A connection to a server that is running, if there is one.
    pub fn find(&mut self) -> Result<Option<Connection>, Reason> {
        if !may_stay_mapped(Channel::bytes() / 4) {
            return Err(Reason::HostMemory);
        }
        if let Some(address) = &self.standing {
            match try_address(address)? {
                Answer::Connected(connection) => return Ok(Some(connection)),
                Answer::Vacant => {}
                Answer::Unusable => self.standing = None,
            }
        }
        loop {
            match try_address(self.of_job.first().ok_or(Reason::ServerLost)?)? {
                Answer::Connected(connection) => return Ok(Some(connection)),
                Answer::Vacant => return Ok(None),
                Answer::Unusable => drop(self.of_job.remove(0)),
            }
        }
    }

    /// A connection, to a new server if need be. Where processes start one each at the same moment,
    /// all but the first to take the address end at once.
    pub fn find_or_start(&mut self) -> Result<Connection, Refusal> {
        for polls in 0..POLLS {
            if let Some(connection) = self.find()? {
                return Ok(connection);
            }
            // Ours may have lost the address to one that was just leaving.
            if polls == 0 || (polls >= 256 && polls.is_power_of_two()) {
                limits::admit_server()?;
                let launch = Launch {
                    address: self.of_job[0].clone(),
                    cuda_folders: self.cuda_folders.clone(),
                    idle: LINGER,
                    job: Some(self.job),
                };
                let started = self.spawner.spawn(&self.program, &launch);
                started.map_err(|error| Refusal::Failed(unusable(&self.program, &error)))?;
            }
            thread::sleep(POLL);
        }
        Err(Refusal::Failed(unusable(
            &self.program,
            &ErrorKind::TimedOut.into(),
        )))
    }
}

enum Answer {
    Connected(Connection),
    Vacant,
    /// The address is another user's, or its server has been stopped or will not serve us.
    Unusable,
}

fn try_address(address: &str) -> Result<Answer, Reason> {
    match socket::fetch(address, SILENCE) {
        Ok((file, server)) => Connection::new(&file, server)
            .map(Answer::Connected)
            .or(Err(Reason::HostMemory)),
        Err(error) => match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Ok(Answer::Vacant),
            ErrorKind::PermissionDenied
            | ErrorKind::TimedOut
            | ErrorKind::WouldBlock
            | ErrorKind::UnexpectedEof => Ok(Answer::Unusable),
            // The process is out of descriptors, which may pass.
            _ => Err(Reason::ServerLost),
        },
    }
}

fn unusable(program: &Path, error: &io::Error) -> Problem {
    Problem::new(
        format!("cannot start {}: {error}", program.display()),
        "keep that file beside the shim, where programs may be run",
    )
}
