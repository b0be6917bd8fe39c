//! Ending one file of a trace and going on in the next.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use gpu_offload_format::{Process, Summary, Writer};
use gpu_offload_probe::clock::Calendar;

use super::recording::Recording;
use super::tracees::Tracees;

impl Recording {
    /// Goes on in `file` from the time `at_ns`, with the processes that can still have rows. Gives
    /// the writer of the earlier file, which is yet to be finished.
    pub fn rotate(&mut self, file: File, at_ns: u64) -> io::Result<Writer> {
        self.name_users();
        let Tracees {
            ledger, members, ..
        } = &mut self.tracees;
        // The system's time may have been set since.
        let calendar = Calendar::current();
        let before = &ledger.writer.summary;
        let summary = Summary {
            source: before.source,
            host: before.host.clone(),
            start_ns: calendar.unix_ns(at_ns),
            clock_step_ns: before.clock_step_ns + calendar.unix_ns(0) - ledger.calendar.unix_ns(0),
            max_overhead: before.max_overhead,
            resolution_ns: before.resolution_ns,
            cpu: before.cpu.clone(),
            ..Summary::default()
        };
        let mut earlier = std::mem::replace(&mut ledger.writer, Writer::new(file, summary)?);
        earlier.summary.wall_ns =
            at_ns.saturating_sub(std::mem::replace(&mut self.start_ns, at_ns));
        (ledger.calendar, ledger.rows) = (calendar, 0);
        ledger.libraries.clear();

        let (mut accounts, mut places) = (std::mem::take(&mut ledger.accounts), HashMap::new());
        for account in accounts.values_mut() {
            let listed = &mut ledger.writer.summary.processes;
            listed.push(continued(
                &earlier.summary.processes[account.process as usize],
            ));
            let place = listed.len() as u32 - 1;
            places.insert(std::mem::replace(&mut account.process, place), place);
            let mut libraries = HashMap::new();
            for attachment in &mut account.space.attachments {
                let place = ledger.library(&attachment.mapped.path);
                libraries.insert(std::mem::replace(&mut attachment.library, place), place);
            }
            account.imputation.renumber(|library| libraries[&library]);
        }
        ledger.accounts = accounts;
        for member in members.values_mut() {
            member.listed = member.listed.and_then(|place| places.get(&place).copied());
        }
        Ok(earlier)
    }

    /// Fills in the names that were not known in time when their processes began.
    pub fn name_users(&mut self) {
        let Tracees { ledger, users, .. } = &mut self.tracees;
        for process in &mut ledger.writer.summary.processes {
            if process.user.parse() == Ok(process.uid) {
                process.user = users.name(process.uid);
            }
        }
    }
}

fn continued(process: &Process) -> Process {
    Process {
        cpu_ns: 0,
        unattributed_ns: 0,
        earlier_cpu_ns: process.earlier_cpu_ns + process.cpu_ns,
        earlier_unattributed_ns: process.earlier_unattributed_ns + process.unattributed_ns,
        ..process.clone()
    }
}
