//! When each commit of a fixed rate is due. They are numbered from 0, which is due at once.

const SECOND: u128 = 1_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    per_second: u128,
}

impl Schedule {
    pub(crate) fn new(per_second: u64) -> Schedule {
        Schedule { per_second: per_second.into() }
    }

    /// Returns when a commit is due. Each time is worked out from the start, so that rounding does
    /// not add up.
    pub(crate) fn due(self, number: u64) -> u64 {
        (u128::from(number) * SECOND / self.per_second) as u64
    }

    /// Returns how many commits are due before `time`.
    pub(crate) fn count_before(self, time: u64) -> u64 {
        (u128::from(time) * self.per_second).div_ceil(SECOND) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_times_agree_and_do_not_drift() {
        let year = 365 * 24 * 3600;
        for rate in [1, 3, 7, 1000, 999_983, 1_000_000_000] {
            let schedule = Schedule::new(rate);
            assert_eq!(schedule.count_before(year * SECOND as u64), year * rate);
            for number in (0..100).chain([year * rate]) {
                let due = schedule.due(number);
                assert_eq!(schedule.count_before(due), number);
                assert_eq!(schedule.count_before(due + 1), number + 1);
            }
        }
    }
}
