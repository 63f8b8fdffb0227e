//! Takes samples from the contenders in turn, and computes their statistics.

use super::is_quick;

/// A figure whose [spread](Samples::spread) is larger is measured again, and is never a headline.
pub(crate) const SPREAD_MAX: f64 = 0.25;

/// One figure, once for each round.
#[derive(Clone, Default)]
pub(crate) struct Samples(pub(crate) Vec<f64>);

impl Samples {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a quantile, interpolating between the nearest two samples. There must be a sample.
    pub(crate) fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (sorted.len() - 1) as f64 * share;
        let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
        below + (above - below) * rank.fract()
    }

    pub(crate) fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub(crate) fn quartiles(&self) -> [f64; 3] {
        [0.25, 0.5, 0.75].map(|share| self.quantile(share))
    }

    /// Returns half the interquartile range, as a share of the median.
    pub(crate) fn spread(&self) -> f64 {
        let [low, median, high] = self.quartiles();
        (high - low) / 2.0 / median
    }

    /// Returns the ratios to `base`. A machine's speed drifts, so each sample is divided by that of
    /// `base` from the same round.
    pub(crate) fn over(&self, base: &Samples) -> Samples {
        self.0.iter().zip(&base.0).map(|(sample, base)| sample / base).collect()
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Samples {
        Samples(samples.into_iter().collect())
    }
}

/// Samples each contender once in every round, in a random order. One that gives `None` sits out.
pub(crate) fn interleave<C, S: Into<Option<f64>>>(
    rounds: usize,
    contenders: &[C],
    mut sample: impl FnMut(&C) -> S,
) -> Vec<Samples> {
    let sample = |contender: &C| sample(contender).into().map(|figure| [figure]);
    interleave_figures(rounds, contenders, sample).into_iter().map(|[samples]| samples).collect()
}

/// As [`interleave`], where a sample has several figures. If any figure's spread is too large,
/// this measures as many rounds again.
pub(crate) fn interleave_figures<C, S: Into<Option<[f64; N]>>, const N: usize>(
    rounds: usize,
    contenders: &[C],
    mut sample: impl FnMut(&C) -> S,
) -> Vec<[Samples; N]> {
    let mut samples = vec![std::array::from_fn(|_| Samples::default()); contenders.len()];
    for _ in 0..2 {
        for turn in turns(rounds, contenders.len()) {
            let figures = sample(&contenders[turn]).into().into_iter().flatten();
            samples[turn].iter_mut().zip(figures).for_each(|(all, figure)| all.0.push(figure));
        }
        let is_unsteady = |figure: &Samples| !figure.is_empty() && figure.spread() > SPREAD_MAX;
        if !samples.iter().flatten().any(is_unsteady) {
            break;
        }
    }
    samples
}

/// Samples each contender in three rounds, which is enough to choose among them.
pub(crate) fn trial<C>(contenders: &[C], mut sample: impl FnMut(&C) -> f64) -> Vec<Samples> {
    let mut samples = vec![Samples::default(); contenders.len()];
    turns(3, contenders.len()).for_each(|turn| samples[turn].0.push(sample(&contenders[turn])));
    samples
}

fn turns(rounds: usize, contenders: usize) -> impl Iterator<Item = usize> {
    (0..if is_quick() { 1 } else { rounds }).flat_map(move |_| {
        let mut order: Vec<_> = (0..contenders).collect();
        fastrand::shuffle(&mut order);
        order
    })
}
