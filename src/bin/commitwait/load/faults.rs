//! Which standbys are slow, when each one is away, and when the primary changes.

use std::time::Duration;

use super::Args;
use super::cluster::Cluster;
use super::take_over::PlannedTakeOver;
use super::units::spelled;
use super::values::Timed;

/// A real standby must get through its handshake in time, in spite of the delay.
const REAL_DELAY_MAX: Duration = Duration::from_secs(2);
/// A take-over that cannot be made says why within this time, which is better than a stall.
const TAKE_OVER_TIME_MAX: Duration = Duration::from_secs(20);

pub struct Faults {
    /// The faults of each standby.
    pub fault_plans: Vec<FaultPlan>,
    pub take_over: Option<PlannedTakeOver>,
    /// The message to show if the standbys that commits need are lost for good. No outage starts or
    /// ends after that loss.
    pub loss: Option<String>,
    /// How long in all commits wait for standbys that do come back, or for a new primary.
    blocked: Duration,
}

#[derive(Clone)]
pub struct FaultPlan {
    pub delay: Delay,
    /// The standby's outages, in order of time.
    pub outages: Vec<Outage>,
}

#[derive(Clone, Copy)]
pub struct Delay {
    pub fixed: Duration,
    pub jitter: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    pub from: Duration,
    pub until: Option<Duration>,
}

impl Delay {
    pub fn longest(self) -> Duration {
        self.fixed + self.jitter
    }

    pub fn draw(self) -> Duration {
        self.fixed + self.jitter.mul_f64(fastrand::f64())
    }
}

impl FaultPlan {
    pub fn comes_back(&self) -> bool {
        self.outages.iter().any(|outage| outage.until.is_some())
    }

    pub fn is_away(&self, time: Duration) -> bool {
        self.outages.iter().any(|o| o.from <= time && o.until.is_none_or(|until| time < until))
    }
}

impl Faults {
    /// Plans the faults that the flags ask for. The error says which flag is wrong.
    pub fn plan(args: &Args, cluster: &Cluster) -> Result<Faults, String> {
        let fault_plans = delays(args, cluster)?.into_iter().zip(outages(args, cluster)?);
        let fault_plans: Vec<_> =
            fault_plans.map(|(delay, outages)| FaultPlan { delay, outages }).collect();
        let take_over = PlannedTakeOver::plan(args, cluster, &fault_plans)?;
        let blocked = take_over.map_or(Duration::ZERO, |_| TAKE_OVER_TIME_MAX);
        let mut faults = Faults { fault_plans, take_over, loss: None, blocked };
        if args.durability.mode().is_some() {
            faults.find_quorum_loss(cluster);
        }
        Ok(faults)
    }

    /// Returns the longest that these faults can hold up every commit.
    pub fn longest_pause(&self) -> Duration {
        self.blocked
            + self
                .fault_plans
                .iter()
                .map(|fault_plan| fault_plan.delay.longest())
                .max()
                .unwrap_or_default()
    }

    /// Returns the times at which standbys are killed or restarted, in order.
    pub fn times(&self) -> Vec<Duration> {
        let outages = self.fault_plans.iter().flat_map(|fault_plan| &fault_plan.outages);
        let mut times: Vec<_> = outages.flat_map(|o| [Some(o.from), o.until]).flatten().collect();
        times.sort();
        times.dedup();
        times
    }

    /// Works out when too few standbys are there for the policy.
    fn find_quorum_loss(&mut self, cluster: &Cluster) {
        let mut unmet = None;
        for time in self.times() {
            if let Some(shortfall) = cluster.find_shortfall(|i| !self.fault_plans[i].is_away(time))
            {
                unmet.get_or_insert((time, shortfall));
            } else if let Some((since, _)) = unmet.take() {
                self.blocked += time - since;
            }
        }
        let Some((at, (list, left))) = unmet else { return };
        for FaultPlan { outages, .. } in &mut self.fault_plans {
            outages.retain(|outage| outage.from <= at);
            outages.iter_mut().for_each(|outage| _ = outage.until.take_if(|until| *until > at));
        }
        self.loss = Some(format!(
            "the policy can no longer be met: {list} needs {}, and from {} on --kill-standby \
             leaves {left}; to measure an outage, end it with --restart-standby",
            list.count(),
            spelled(at),
        ));
    }
}

fn delays(args: &Args, cluster: &Cluster) -> Result<Vec<Delay>, String> {
    if cluster.names.is_empty() && !(args.delay + args.jitter).is_zero() {
        return Err("--delay and --jitter slow standbys down, and --standbys 0 runs none".into());
    }
    let mut own = vec![None; cluster.names.len()];
    for Timed { name, time } in &args.slow_standby {
        if own[find("--slow-standby", name, cluster)?].replace(*time).is_some() {
            return Err(format!("--slow-standby names {name} twice; give it one delay"));
        }
    }
    let delay = |own: Option<_>| Delay { fixed: own.unwrap_or(args.delay), jitter: args.jitter };
    let delays: Vec<_> = own.into_iter().map(delay).collect();
    if !args.in_memory && delays.iter().any(|delay| delay.longest() > REAL_DELAY_MAX) {
        return Err(format!(
            "--delay or --slow-standby, with --jitter, can hold a real standby back by {} at most; \
             shorten them, or use --in-memory",
            spelled(REAL_DELAY_MAX)
        ));
    }
    Ok(delays)
}

fn outages(args: &Args, cluster: &Cluster) -> Result<Vec<Vec<Outage>>, String> {
    let kills = args.kill_standby.iter().map(|event| (event, true));
    let mut events: Vec<_> = args.restart_standby.iter().map(|e| (e, false)).chain(kills).collect();
    events.sort_by_key(|(event, _)| event.time);

    let mut outages = vec![Vec::<Outage>::new(); cluster.names.len()];
    for (&Timed { ref name, time }, is_kill) in events {
        let flag = if is_kill { "--kill-standby" } else { "--restart-standby" };
        let outages = &mut outages[find(flag, name, cluster)?];
        let refuse = |why: &str| Err(format!("{flag} {name}@{} {why}", spelled(time)));
        if time >= args.duration {
            let duration = spelled(args.duration);
            return refuse(&format!("comes too late for --duration {duration}; run for longer"));
        }
        match (outages.last_mut().filter(|outage| outage.until.is_none()), is_kill) {
            (None, true) => outages.push(Outage { from: time, until: None }),
            (Some(outage), false) => outage.until = Some(time),
            (Some(_), true) => return refuse("finds it dead; put a --restart-standby before it"),
            (None, false) => return refuse("finds it running; put a --kill-standby before it"),
        }
    }
    Ok(outages)
}

/// Returns the standby that a flag names.
pub fn find(flag: &str, name: &str, cluster: &Cluster) -> Result<usize, String> {
    cluster.names.iter().position(|known| known.eq_ignore_ascii_case(name)).ok_or_else(|| {
        if cluster.names.is_empty() {
            format!("{flag} needs a standby, and --standbys 0 runs none")
        } else {
            format!("{flag}: no standby is named {name:?}; use one of {}", cluster.names.join(", "))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::Plan;
    use super::*;

    fn faults(flags: &str) -> Faults {
        let flags = flags.replace('-', "--kill-standby ").replace('+', "--restart-standby ");
        Plan::of(&flags.split(' ').chain(["--duration", "99"]).collect::<Vec<_>>()).faults
    }

    #[test]
    fn only_the_time_without_a_quorum_allows_a_pause() {
        let faults = faults("-s1@10 -s2@20 +s1@50 -s3@60 +s2@61");
        assert_eq!(faults.longest_pause(), Duration::from_secs(31));
        assert!(faults.loss.is_none());
    }

    #[test]
    fn a_restart_that_is_not_enough_does_not_put_off_the_end() {
        let faults = faults("-s1@1 -s2@2 -s3@3 +s1@4");
        assert!(faults.loss.as_ref().is_some_and(|loss| loss.contains("from 2s on")));
        assert_eq!(faults.times(), [1, 2].map(Duration::from_secs));
    }
}
