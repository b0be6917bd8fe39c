//! The names of users, from a service that may be slow, or that may itself be paused for the recorder.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use nix::unistd::{Uid, User};

const LOOKUP_TIMEOUT: Duration = Duration::from_millis(50);
const MOST_USERS: usize = 16_384;

enum Name {
    Known(String),
    Asked,
    /// There was none at this time, perhaps because the service was down.
    Missing(Instant),
}

pub struct Users {
    names: Arc<Mutex<HashMap<u32, Name>>>,
    look_up: fn(u32) -> Option<String>,
    retry_after: Duration,
}

impl Default for Users {
    fn default() -> Self {
        Self {
            names: Arc::default(),
            look_up: |uid| Some(User::from_uid(Uid::from_raw(uid)).ok()??.name),
            retry_after: Duration::from_secs(60),
        }
    }
}

impl Users {
    /// The number stands for a name that there is not, or that has not come yet.
    pub fn name(&self, uid: u32) -> String {
        let names = || self.names.lock().unwrap_or_else(PoisonError::into_inner);
        let timeout = match names().get(&uid) {
            None => Some(LOOKUP_TIMEOUT),
            Some(Name::Missing(at)) if at.elapsed() >= self.retry_after => Some(Duration::ZERO),
            Some(_) => None,
        };
        if let Some(timeout) = timeout {
            if names().len() >= MOST_USERS {
                names().clear();
            }
            names().insert(uid, Name::Asked);
            let (shared, look_up) = (Arc::clone(&self.names), self.look_up);
            let (done, is_done) = mpsc::channel::<()>();
            let asking = std::thread::Builder::new().spawn(move || {
                let name = look_up(uid).map_or_else(|| Name::Missing(Instant::now()), Name::Known);
                let mut names = shared.lock().unwrap_or_else(PoisonError::into_inner);
                names.insert(uid, name);
                drop(done);
            });
            if asking.is_err() {
                names().insert(uid, Name::Missing(Instant::now()));
            }
            let _ = is_done.recv_timeout(timeout);
        }
        match names().get(&uid) {
            Some(Name::Known(name)) => name.clone(),
            _ => uid.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_name_comes_once_the_service_is_back() {
        static IS_UP: AtomicBool = AtomicBool::new(false);
        let users = Users {
            look_up: |_| IS_UP.swap(true, Ordering::SeqCst).then(|| "analyst".into()),
            retry_after: Duration::ZERO,
            ..Users::default()
        };
        assert_eq!(users.name(7), "7");
        let is_named = |_| {
            std::thread::sleep(Duration::from_millis(10));
            users.name(7) == "analyst"
        };
        assert!((0..6000).any(is_named));
    }
}
