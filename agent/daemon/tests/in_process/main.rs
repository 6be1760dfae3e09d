//! The agent's logic, in process: the real operations, journal and bundled policies, on the fake host and a paused
//! clock. An hour's timeout passes at once, and a kill is a halt of the agent's tasks.

mod apply;
mod authority;
mod backups;
mod capabilities;
mod claims;
mod clients;
mod drain;
mod effects;
mod events;
mod every_step;
mod faults;
mod first_boot;
mod guards;
mod host_changes;
mod host_info;
mod lost_state;
mod names;
mod own_bytes;
mod queues;
mod readiness;
mod recovery;
mod remedies;
mod requests;
mod rig;
mod seeded;
mod seeing;
mod sessions;
mod snapshots;
mod stores;
mod supervisor;
mod unknown;
mod updates;
mod validation;
mod view;
mod whole_truth;
