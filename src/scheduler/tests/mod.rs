//! What cannot be seen from outside: the alarms that are set, and who is woken.

mod alarms;
mod oracle;
#[cfg(feature = "tokio")]
mod renewal;
mod scripts;
