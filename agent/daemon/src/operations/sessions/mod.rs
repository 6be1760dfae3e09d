//! Lets callers into running guests: to the console, a port, a program or a file.
//!
//! A session waits for no operation and holds none up. It is put to `admit`, and has its entry in the history before
//! anything reaches the guest.

mod doorman;
mod seats;
mod session;

pub use self::doorman::Doorman;
pub(super) use self::doorman::close_forgotten_ports;
pub use self::session::Session;
