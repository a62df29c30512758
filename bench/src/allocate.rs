//! The time of one allocation, and how it grows with the members.

use std::hint::black_box;
use std::time::Instant;

use crate::figures::{Figures, Target, quantile};

pub fn run(figures: &mut Figures) {
    let [few, many] = [100, 1000].map(|members| {
        let allocation = inferscale::harness::allocation(members);
        let timed = |_| {
            let began = Instant::now();
            black_box(allocation());
            began.elapsed().as_secs_f64() * 1e3
        };
        quantile(&(0..200).map(timed).collect::<Vec<_>>(), 0.5)
    });
    figures.check("allocating 12,000 GPUs among 1,000 members", many, "ms", Target::AtMost(10.0));
    figures.note("allocating among 1,000 members against 100", many / few, "x");
}
