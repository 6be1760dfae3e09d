//! Makes glibc give freed memory back. Left alone, it keeps the most that each thread has ever used.

#![allow(unsafe_code)]

#[cfg(target_env = "gnu")]
mod glibc {
    use std::ffi::c_int;

    pub const M_TRIM_THRESHOLD: c_int = -1;
    pub const M_MMAP_THRESHOLD: c_int = -3;

    unsafe extern "C" {
        pub fn mallopt(parameter: c_int, value: c_int) -> c_int;
        pub safe fn malloc_trim(pad: usize) -> c_int;
    }
}

/// Fixes how much may lie free at the top of a heap, which glibc would raise whenever a large block is freed.
/// Call it before any thread is started.
///
/// Both figures are above what a stream's buffers take. Below that, each message gets fresh pages from the kernel,
/// which doubles the agent's work for `forward`.
pub fn keep_little() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the parameters are glibc's own, and each only sets a threshold.
    unsafe {
        glibc::mallopt(glibc::M_TRIM_THRESHOLD, 2 << 20);
        glibc::mallopt(glibc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// Gives back the free pages inside the heaps too. It walks them all, so it is for after rare, large work.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    glibc::malloc_trim(0);
}
