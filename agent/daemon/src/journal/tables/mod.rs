//! The SQL for each group of tables. Nothing here begins or ends a transaction.

pub mod digest_key;
pub mod operations;
pub mod peers;
pub mod power;
pub mod records;
pub mod requests;
pub mod retention;
pub mod rows;
pub mod set_aside;
pub mod unfinished;
