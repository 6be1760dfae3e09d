//! Random ids that a static client can make in an empty root.
//!
//! `Uuid::new_v4` looks `getrandom` up with `dlsym`, which finds nothing in a static program, and then needs
//! /dev/urandom. ring makes the system call itself.

use uuid::{Builder, Uuid};

pub fn uuid() -> Uuid {
    let mut bytes = [0; 16];
    // The deprecation is about its key exchange, which is not used here.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    provider
        .secure_random
        .fill(&mut bytes)
        .expect("the kernel has random bytes");
    Builder::from_random_bytes(bytes).into_uuid()
}
