//! Shrinking without a bounce, on a metric that falls as the fleet grows.

use super::rig::{readings, set};
use super::*;

/// A load of 8 replicas, whose metric asks for 40 on a smaller fleet, for 9 on one that fits, and for 3 on a larger one.
fn round(rig: &mut Rig) -> Proposal {
    rig.round_with(|snapshot| {
        let ready = snapshot.pods.iter().filter(|pod| pod.ready).count() as f64;
        let total = if ready < 8.0 {
            40.0
        } else if ready < 10.0 {
            9.0
        } else {
            3.0
        };
        readings(snapshot, 0).iter_mut().for_each(|one| set(one, total * world::TARGET / ready));
    })
}

fn run(rig: &mut Rig, hours: u32) -> Vec<u32> {
    (0..hours * 1800).map(|_| round(rig).desired).collect()
}

fn oversized(strategy: StrategyKind) -> Rig {
    let mut rig = Rig::new(strategy, 40, 8.0);
    (rig.policy.limits.max, rig.world.startup) = (40, 300.0);
    rig
}

fn falls_below_the_load(run: &[u32]) -> usize {
    run.windows(2).filter(|pair| pair[0] >= 8 && pair[1] < 8).count()
}

#[test]
fn after_one_bounce_the_fleet_comes_down_in_steps_and_stays() {
    for strategy in StrategyKind::for_targets() {
        let run = run(&mut oversized(strategy), 8);
        assert_eq!(falls_below_the_load(&run), 1, "{strategy:?}: {:?}", sizes(run));
        let after = &run[run.iter().position(|size| *size < 8).unwrap()..];
        let shrinks: Vec<_> = after.windows(2).enumerate().filter(|(_, pair)| pair[1] < pair[0]).collect();
        assert!(
            shrinks.len() >= 9 && shrinks.windows(2).all(|two| two[1].0 - two[0].0 >= 150),
            "{shrinks:?}"
        );
        assert!(
            shrinks.iter().all(|(_, pair)| pair[0] - pair[1] <= (pair[0] * 15 / 100).max(1)),
            "{shrinks:?}"
        );
        assert_eq!(sizes(run[7200..].to_vec()), [9], "{strategy:?}");
    }
}

#[test]
fn a_scale_down_behavior_that_the_user_wrote_still_decides() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = oversized(strategy);
        rig.policy.settings.steps_after_bounce = false;
        assert!(falls_below_the_load(&run(&mut rig, 8)) > 5, "{strategy:?}");
    }
}

fn bounced(strategy: StrategyKind) -> Rig {
    let mut rig = oversized(strategy);
    while rig.state.checkpoint().bounce_day.is_none() || rig.world.replicas < 35 {
        round(&mut rig);
        assert!(rig.world.now < 7200.0, "{strategy:?}");
    }
    rig
}

#[test]
fn a_restart_remembers_the_bounce_and_the_status_says_so() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = bounced(strategy);
        rig.restart(&rig.state.checkpoint());
        assert_eq!(falls_below_the_load(&run(&mut rig, 1)), 0, "{strategy:?}");
        let said = Decision::of(&round(&mut rig), &rig.policy).unwrap().to_string();
        assert!(said.contains("by shrinking in steps of 15%, since a shrink had to be undone ("), "{said}");
    }
}

#[test]
fn a_bounce_slows_no_idle_model_no_lower_maximum_and_no_shrink_after_a_calm_week() {
    let changes: [fn(&mut Rig); 3] = [
        |rig| rig.world.load = 0.0,
        |rig| rig.policy.limits.max = 1,
        |rig| (rig.world.now, rig.world.load) = (8.5 * 86_400.0, 0.5),
    ];
    for strategy in StrategyKind::for_targets() {
        for (place, change) in changes.iter().enumerate() {
            let mut rig = bounced(strategy);
            change(&mut rig);
            assert_eq!(rig.after(2400), 1, "{strategy:?}, change {place}");
        }
    }
}

#[test]
fn a_load_that_comes_back_much_later_and_a_pin_are_no_bounce() {
    for strategy in StrategyKind::for_targets() {
        let mut rig = Rig::new(strategy, 20, 2.0);
        rig.run(3600);
        rig.world.load = 20.0;
        rig.run(1200);
        rig.policy.limits.pin = Some(Pin { replicas: 2, until: None });
        rig.run(10);
        rig.policy.limits.pin = None;
        assert_eq!((rig.after(600), rig.state.checkpoint().bounce_day), (20, None), "{strategy:?}");
    }
}
