//! The level of the demand: a slow mean, which a quick one drags along when they differ by more than noise.
//!
//! A step in the load is followed in seconds. A burst widens the noise as it comes, and so orders little.

use super::blend;

pub const QUICK_SECONDS: f64 = 15.0;
const SLOW_SECONDS: f64 = 600.0;
/// How far the two may differ, in standard errors of the quick one.
const NOISE: f64 = 5.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    quick: f64,
    /// Of a reading about the quick mean before it.
    variance: f64,
    slow: f64,
}

impl Level {
    /// `share` gives this reading's weight in a mean over so many seconds.
    pub fn observe(&mut self, demand: f64, share: impl Fn(f64) -> f64) -> f64 {
        let (quick, slow) = (share(QUICK_SECONDS).min(1.0), share(SLOW_SECONDS));
        // The first reading has nothing to differ from.
        let surprise = if slow < 1.0 { demand - self.quick } else { 0.0 };
        blend(&mut self.variance, surprise.powi(2), slow);
        blend(&mut self.quick, demand, quick);
        blend(&mut self.slow, demand, slow);
        let noise = NOISE * (self.variance * quick / 2.0).sqrt();
        self.slow = self.slow.max(self.quick - noise).min(self.quick + noise);
        self.slow
    }

    pub fn value(&self) -> f64 {
        self.slow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The levels through a minute of `demand`, after an hour of 10 give or take 3.
    fn levels(demand: impl Fn(u32) -> f64) -> Vec<f64> {
        let (mut level, mut random) = (Level::default(), fastrand::Rng::with_seed(1));
        let mut observe = |mean: f64| level.observe(mean + 6.0 * random.f64() - 3.0, |span| 2.0 / span);
        for _ in 0..1800 {
            observe(10.0);
        }
        (0..30).map(|round| observe(demand(2 * round))).collect()
    }

    #[test]
    fn noise_and_a_burst_move_it_little_and_a_step_moves_it_within_a_minute() {
        let highest = |levels: Vec<f64>| levels.into_iter().fold(0.0, f64::max);
        assert!(levels(|_| 10.0).iter().all(|level| (level - 10.0).abs() < 0.3));
        assert!(highest(levels(|second| if second == 0 { 110.0 } else { 10.0 })) < 18.0);
        assert!(levels(|_| 30.0)[29] > 25.0 && levels(|_| 3.0)[29] < 6.0);
    }
}
