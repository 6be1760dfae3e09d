//! Plays random histories from a fixed seed. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for others.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Plays each history on a paused clock of its own, and gives all that they say they have reached.
pub fn play<Histories: Strategy, Reached: IntoIterator<Item = String>>(
    cases: u32,
    histories: Histories,
    play_one: impl AsyncFn(Histories::Value) -> Reached,
) -> BTreeSet<String> {
    let mut config = Config {
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }

    let reached = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(config).run(&histories, |history| {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        reached.borrow_mut().extend(runtime.block_on(play_one(history)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    reached.into_inner()
}
