//! The agent's logic, in process: the real operations, journal and bundled policies, on the fake host and a paused
//! clock. An hour's timeout passes at once, and a kill is a halt of the agent's tasks.

mod every_step;
mod faults;
mod lost_state;
mod queues;
mod recovery;
mod requests;
mod rig;
mod validation;
mod view;
