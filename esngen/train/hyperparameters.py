"""Every tuning constant of training. Changing any of them changes the model that a seed produces.

Signals and errors are standardized: 1 is one standard deviation of the training data. A `*_range` is
(low, high). A `work_fraction` is a fraction of the whole compute budget. Numerical guards, such as epsilons
and overflow limits, are defined where they are used. Compiled loops must not read these values as globals,
because numba would store them in its on-disk cache.
"""

from dataclasses import dataclass, field

from esngen.train.config import Effort

Range = tuple[float, float]
IntRange = tuple[int, int]  # inclusive


@dataclass(frozen=True)
class BudgetTuning:
    effort_factors: dict[Effort, float] = field(
        default_factory=lambda: {"low": 0.15, "normal": 1.0, "high": 4.0}
    )
    # Work units at normal effort, interpolated linearly in the log's row count.
    row_count_knots: tuple[int, ...] = (200, 2000, 10_000, 50_000)
    work_knots: tuple[float, ...] = (8e6, 20e6, 22e6, 60e6)
    # A larger network gets (its work per row / the reference network's) ** size_exponent times the budget.
    reference_unit_count: int = 10
    max_size_ratio: float = 10
    size_exponent: float = 0.6
    max_trace_size: float = 6e6  # values in one ForwardTrace; bounds the memory


@dataclass(frozen=True)
class WorkCoefficients:
    """Abstract work units per term of the cost model in compute_budget.py. They are not times."""

    lm_row: float = 0.3
    lm_row_parameter: float = 0.003
    lm_row_propagation: float = 2e-5
    lm_row_hessian: float = 1.2e-5
    lm_iteration: float = 450
    lm_cholesky: float = 2e-5
    reservoir: float = 3000
    reservoir_row_output: float = 0.3
    reservoir_row_signal: float = 0.02
    reservoir_row_gram: float = 4e-4
    reservoir_eigendecomposition: float = 2e-3
    epoch: float = 300
    epoch_parameter: float = 0.3
    forward_row: float = 0.2
    forward_row_unit: float = 0.02
    forward_row_weight: float = 8e-4
    rtrl_row: float = 0.6
    rtrl_row_weight: float = 0.002
    rtrl_row_propagation: float = 3e-5
    ekf_row_covariance: float = 2e-4


@dataclass(frozen=True)
class DataTuning:
    fold_count: int = 4
    washout_divisor: int = 20  # the default washout is the median recording length over this
    max_default_washout: int = 50  # rows
    max_evaluation_row_count: int = 100_000  # rows on which reported errors are computed


@dataclass(frozen=True)
class ValidationTuning:
    min_recording_count: int = 3  # for validation on whole recordings
    max_recording_fraction: float = 0.5  # of the rows, in any one of those recordings
    blocks_per_recording: int = 4  # they alternately select and grade, if there are few recordings
    restart_position: float = 0.29  # as a fraction of the log; not a simple ratio, since logs may be periodic
    restart_washout: float = 0.25  # as a fraction of the log
    restart_tolerance: float = 2.0  # times the linear model's RMS deviation after a restart
    max_restart_mse_ratio: float = (
        3.0  # of a network's own MSE, since the plant may have a nonlinear integrator
    )
    max_interpolation_ratio: float = 0.7  # a model above this times the interpolation's RMSE may be replaying
    max_candidate_score_ratio: float = 3.0  # of a candidate that grades a fold with no ensemble member
    change_block_count: int = 40
    max_drift_variance_ratio: float = 1.0  # of the changes between blocks to the levels; 2 for white noise
    max_change_mse_ratio: float = 0.75  # of the changes' variance, for a fit that is not spurious
    interval_block_count: int = 8
    interval_confidence: float = 0.9
    min_t_statistic: float = 0.3  # of the blocks' log MSE ratios, for a network to replace the linear model


@dataclass(frozen=True)
class FeatureTuning:
    row_count: int = 4800
    min_row_count: int = 200
    filter_leaks: tuple[float, ...] = (1, 0.5, 0.25, 0.1)
    target_lags: tuple[int, ...] = (3, 4, 6)
    ridge_strength: float = 1e-5
    max_input_count: int = 24  # with more, there is no feature selection
    max_cross_product_input_count: int = 10  # with more, only squares are tried
    max_product_count: int = 8
    product_mse_ratio: float = 0.85  # that each product must reach
    total_mse_ratio: float = 0.4  # that all products together must reach
    max_within_variance: float = 0.05  # of an input that counts as constant within each recording
    unused_input_mse_ratio: float = 1.2  # such an input is dropped unless that raises the MSE by more
    negligible_mse_ratio: float = (
        0.01  # of the validation MSE; the weights of an input that adds less are zeroed
    )
    max_start_input_count: int = 2
    start_input_mse_ratio: float = 0.25  # of the first targets' leave-one-out MSE, that each must reach
    min_start_error: float = 0.1  # below this the first targets count as predicted
    atypical_start_ratio: float = 4.0  # times the median error of the first targets
    first_row_count: int = 3  # rows averaged for a recording's first targets


@dataclass(frozen=True)
class LinearModelTuning:
    work_fraction: float = 0.1
    search_fraction: float = 0.7  # of that work; the rest refits the selected order
    orders: tuple[int, ...] = (1, 2, 3, 4, 6, 8, 10, 14, 20, 28, 34, 40)
    max_dense_order: int = 4  # above this the state matrix is block-diagonal
    stall_order_limit: int = 3
    whitening_factor: float = 0.97
    parameter_penalty: float = 4.0  # on the log of the validation MSE, per parameter and sample
    integrator_mse_penalty: float = 2.0  # factor, for a time constant beyond half of the longest sequence
    window_time_constant_ratio: float = 0.5  # of a window's washout, since its initial state is unknown
    rows_per_parameter: int = 30  # of the highest permitted order, in the search
    mse_tolerance: float = 1.02  # a lower order is preferred within this factor
    mode_draw_count: int = 6
    resonance_damping_range: Range = (0.01, 0.5)  # log-uniform
    iteration_count_range: IntRange = (5, 30)
    regularization_strength: float = 1.0
    ridge_strength: float = 1e-6
    initial_damping: float = 1e-3
    embedded_gain: float = 0.05  # nonlinearity gain with which the multi-start search continues from it
    tolerance: float = 1e-3
    more_units_mse_ratio: float = 0.6  # of the selected model's, below which more units are advised


@dataclass(frozen=True)
class DecimationTuning:
    max_hold_error_ratio: float = 0.25  # of the validation RMSE
    max_mse_increase_ratio: float = 0.06  # of the validation MSE
    iteration_count: int = 5
    initial_damping: float = 1e-3
    regularization_strength: float = 2.0


@dataclass(frozen=True)
class SubsamplingTuning:
    min_row_count: int = 2400  # of a subsample
    size_tolerance: float = 1.1  # a subsample may exceed the requested row count by this factor
    max_roughness: float = 0.002  # after decimation; that of a sine wave with 19 rows per period
    min_roughness_row_count: int = 240  # second differences needed to estimate the roughness
    min_block_length: int = 200  # of a validation block in a long log, in decimated rows
    min_memory_periods: int = 8  # that the finest subsample spans, if decimation allows
    slow_plant_row_fraction: float = 0.4  # of the affordable rows; a slow plant gains more from iterations
    min_window_length: int = 600
    max_window_count: int = 32
    window_to_memory_ratio: int = 4  # so at most a quarter of a window is washout
    uniform_window_density: float = 0.3  # relative to the mean density that target variation contributes
    autocorrelation_row_count: int = 100_000
    autocorrelation_threshold: float = 0.2
    min_correlation_lag: int = 8
    memory_to_lag_ratio: int = 6


@dataclass(frozen=True)
class AugmentationTuning:
    min_sequence_count: int = 4
    max_length_ratio: int = 2  # of a generated sequence to the longest recording
    # Segment lengths are log-uniform between span / 40 and span / 2, where span is the usable source length.
    segment_divisors: IntRange = (40, 2)
    min_span: int = 8
    min_segment_length: int = 3
    log_gain_std: float = 0.25
    reversal_probability: float = 0.3
    negation_probability: float = 0.15


@dataclass(frozen=True)
class ReservoirTuning:
    radius_margin_range: Range = (0.02, 0.7)  # 1 - spectral radius; log-uniform
    feedback_scale_range: Range = (0.01, 0.5)  # log-uniform
    gain_range: Range = (0.1, 1.5)  # nonlinearity gain; log-uniform
    max_bias_scale: float = 0.7
    leaky_probability: float = 0.7
    time_constant_divisor: int = 5  # the longest time constant is the row count over this
    fastest_leak_exponents: tuple[float, ...] = (0, 0.7)  # fastest leak = slowest leak ** one of these
    # For reservoirs whose first units are replaced by a delay line or a linear system:
    linear_block_gain: float = 0.1  # nonlinearity gain of those units
    remaining_weight_scale: float = 0.5  # applied to the recurrent weights of the other units
    delay_line_remaining_gain: float = 0.7
    linear_system_remaining_gain: float = 0.5


@dataclass(frozen=True)
class SubspaceTuning:
    horizons: tuple[int, ...] = (4, 10, 25)  # rows
    max_order: int = 8
    max_row_count: int = 5000
    max_lag_count: int = 200  # horizon * (inputs + outputs)
    max_pole_radius: float = 0.9995
    min_leak: float = 1e-3
    ridge_strength: float = 1e-7


@dataclass(frozen=True)
class InitializationTuning:
    kind_probabilities: tuple[float, ...] = (0.2, 0.3, 0.2, 0.3)  # random, linear, small, delay line
    draw_count: int = 4  # reservoirs drawn for each initial network
    ridge_strength: float = 1e-2
    small_default_order: int = 2  # units of a small network if there is no linear system
    small_max_extra_unit_count: int = 2
    idle_threshold: float = 0.02  # of the most used unit's contribution
    # For reinitialized units:
    max_fan_in: int = 3
    bias_std: float = 0.7
    gain_range: Range = (0.3, 1.2)
    readout_std: float = 0.02
    warm_start_unchanged_probability: float = 1 / 3
    warm_start_max_weight: float = 3.0  # above this, the recurrent matrix is normalized


@dataclass(frozen=True)
class LevenbergMarquardtTuning:
    initial_damping: float = 1e-2  # also the maximum when an optimization is resumed
    min_resumed_damping: float = 1e-6
    max_rejected_step_count: int = 9
    max_correction_count: int = 6
    sufficient_gain_ratio: float = 0.8  # a step with a higher actual / predicted decrease is not corrected
    tolerance: float = 1e-4  # mean cost decrease per iteration, over `stall_iteration_limit` iterations
    stall_iteration_limit: int = 6
    mse_floor: float = 1e-7  # below the resolution of 16-bit outputs; L-BFGS uses it too
    min_log_leak: float = -9.0
    penalty_smoothing: float = 0.01
    # Sparsity penalty weights, relative to that of a connection weight:
    bias_penalty: float = 0.3
    output_bias_penalty: float = 0.01
    leak_penalty: float = 0.3
    initial_state_penalty: float = 0.5
    start_input_peak: float = 1.5  # up to which a nonlinear unit's initial state must stay within its range


@dataclass(frozen=True)
class GradientOptimizerTuning:
    """The optimizers other than Levenberg-Marquardt."""

    ridge_strength: float = 1e-3  # of the initial readout; large cancelling weights stall these optimizers
    # A long log is subsampled so that the budget covers this many epochs.
    rtrl_epoch_count: int = 50
    batch_rtrl_epoch_count: int = 300
    ekf_epoch_count: int = 8
    lbfgs_epoch_count: int = 400
    min_epoch_count: int = 2
    rtrl_initial_gain: float = 0.3  # fraction of a typical row's residual that its update removes
    rtrl_divergence_ratio: float = 2.0  # an epoch with more than this times the best MSE is reverted
    rate_growth: float = 1.1  # after an accepted batch epoch
    rate_decay: float = 0.5  # after a reverted epoch
    ekf_prior_variance: float = 1e-2
    ekf_process_noise_ratio: float = 1e-2  # fraction of the prior variance that is added per epoch
    ekf_min_measurement_noise: float = 1e-6
    ekf_divergence_ratio: float = 4.0
    ekf_prior_decay: float = 0.25  # after a reverted epoch
    lbfgs_regularization: float = 3.0  # times ½ |θ - θ₀|², for the whole batch
    lbfgs_history_size: int = 30


@dataclass(frozen=True)
class BaselineTuning:
    work_fraction: float = 0.03
    standalone_work_fraction: float = 0.3  # with refine="none"
    row_count: int = 4800  # if an optimizer follows
    augmented_row_count: int = 2000
    reservoir_count_range: IntRange = (4, 200)
    pilot_unit_count: int = 40
    log10_ridge_strength_range: IntRange = (-7, 1)  # one strength per decade
    state_noise_variance: float = 1e-9  # of 16-bit rounding, with a margin
    max_output_ratio: float = 3.0  # outputs beyond this times the largest target are penalized


@dataclass(frozen=True)
class MultiStartTuning:
    work_fraction: float = 0.59
    linear_start_interval: int = 5  # every fifth start derives from the linear model
    round_fractions: tuple[float, ...] = (0.3, 0.2, 0.17, 0.16, 0.17)  # of the search's work
    min_starts_per_fold: int = 2
    max_start_count: int = 160
    min_survivor_count: int = 4
    # Iterations per candidate, from which the number of candidates in a round follows.
    first_round_iteration_count: int = 16
    iteration_count: int = 25
    min_iteration_count: int = 3
    final_row_count_factor: int = 2  # the last round has this many times the rows, and fewer iterations
    tolerance: float = 3e-4
    augmented_row_count: int = 2400
    regularization_range: Range = (0.5, 15)  # log-uniform
    whitening_factors: tuple[float, ...] = (0.0, 0.7, 0.9)
    mutation_probability: float = 0.3  # a converged candidate always mutates
    regularization_mutation_range: Range = (1 / 3, 3)  # log-uniform factor
    whitening_mutation_probability: float = 0.4
    reinitialization_probability: float = 0.7


@dataclass(frozen=True)
class EnsembleTuning:
    max_size: int = 16
    max_score_ratio: float = 1.6  # of a member's selection score to the best
    min_spread_size: int = 4  # extra members fill a smaller ensemble to this size to estimate the spread
    spread_quantile: float = 0.6
    mse_floor: float = 1e-8  # below this, candidates rank as equal
    # Disagreement is measured from the median of a reference group of the most accurate candidates.
    min_reference_count: int = 3
    reference_divisor: int = 3  # at most a third of the candidates
    max_reference_error_ratio: float = 3
    disagreement_floor_ratio: float = 0.7  # of the group's median disagreement
    disagreement_exponent: float = 0.4


@dataclass(frozen=True)
class DistillationTuning:
    work_fraction: float = 0.27
    min_total_iteration_count: int = 70  # a long log is subsampled so that the budget covers this many
    augmented_row_count: int = 4000
    regularization_strength: float = 2.0
    min_validation_rmse: float = 1e-4
    iterations_per_student: int = 50  # of the total; sets the number of students
    student_count_range: IntRange = (2, 8)
    first_stage_percent: int = 40  # of the iterations; the two best students divide the rest
    min_iteration_count: int = 2
    fine_tuning_damping: float = 1e-5
    tanh_mse_penalty: float = 1.06  # factor; quadratic units take fewer cycles
    wide_format_mse_penalty: float = 1.5  # factor; wide formats take several times the cycles on small cores


@dataclass(frozen=True)
class InitialStateTuning:
    rows_per_sequence: int = 2000  # leading rows to which the initial state is fitted
    max_row_count: int = 10_000
    regularization_strength: float = 2.0
    iteration_count: int = 12
    max_mse_ratio: float = 1.02  # after the washout, of the fitted state to the original one
    min_settling_periods: int = 50  # that a log must span for its steady state to be known
    steady_state_quantiles: Range = (0.1, 0.9)


@dataclass(frozen=True)
class DiagnosticsTuning:
    trial_count: int = 8
    simulation_length_range: IntRange = (4000, 40_000)
    min_settling_tolerance: float = 0.02
    max_settling_fraction: float = 0.9  # of a trial's rows; beyond this it counts as never settling
    mean_baseline_ratio: float = 0.95  # below 1, because model selection gains a little even on noise
    short_log_row_count: int = 200


@dataclass(frozen=True)
class PruningTuning:
    max_mse_increase_ratio: float = 0.02  # of the validation MSE
    pass_count: int = 3
    step_decay: float = 0.125  # after a rejected pass
    hessian_damping_ratio: float = 9  # times the permitted MSE increase


@dataclass(frozen=True)
class QuantizationTuning:
    linear_unit_peak: float = 0.4  # of full scale, on the training rows; the rest is headroom
    augmented_peak_weight: float = 0.5  # a peak on augmented inputs counts this much
    max_peak_ratio: float = 3  # and raises the peak on the training rows by at most this factor
    min_activation_argument: float = 0.1  # a unit whose |g s| stays below this is linearized
    activation_argument_quantile: float = 0.999
    rounding_noise: float = 2e-5  # RMS, through a weight of 1
    tanh_noise_ratio: float = 4  # extra noise of the piecewise-linear tanh table
    penalty_weight: float = 0.03  # cost per factor of e in noise variance beyond the tolerance
    noise_tolerance_ratio: float = 0.1  # of the validation RMSE
    noise_tolerance_range: Range = (0.0005, 0.002)


@dataclass(frozen=True)
class CompressionTuning:
    work_fraction: float = 0.008  # per fit
    iteration_count_range: IntRange = (5, 40)
    initial_damping: float = 1e-4
    regularization_strength: float = 1.0
    min_memory_periods: int = 8  # length of the training batch, if the budget allows
    augmented_row_count: int = 2000
    masked_row_weight: float = 0.05
    augmented_row_weight: float = 0.2
    trial_count: int = 3  # alternatives fitted for each removal
    leak_cycle_cost: float = 4.0  # relative to one weight
    nonlinearity_cycle_cost: float = 3.0
    hessian_damping_ratio: float = 0.1  # times the expected MSE
    min_state_rms: float = 1e-3  # limits how far a state is scaled up
    substitution_rcond: float = 1e-3  # of the regression that replaces a removed unit


@dataclass(frozen=True)
class ClassifierHyperparameters:
    """One candidate of the classifier's cross-validation."""

    input_scale: float  # of the initial input weights and biases
    spectral_radius: float  # of the initial reservoir
    noise_std: float  # added to each row
    offset_scale: float  # of the offset added to each segment, relative to the within-class variation


@dataclass(frozen=True)
class ClassificationTuning:
    # Ordered from classes that differ in their mean inputs to classes that differ in their dynamics.
    candidates: tuple[ClassifierHyperparameters, ...] = (
        ClassifierHyperparameters(input_scale=0.3, spectral_radius=0.5, noise_std=0.4, offset_scale=1),
        ClassifierHyperparameters(input_scale=1.0, spectral_radius=0.9, noise_std=0.2, offset_scale=1),
        ClassifierHyperparameters(input_scale=1.0, spectral_radius=0.9, noise_std=0.05, offset_scale=0),
        ClassifierHyperparameters(input_scale=2.0, spectral_radius=0.5, noise_std=0.1, offset_scale=0.5),
    )
    baseline_candidate_index: int = 1
    final_fit_count: int = 4
    step_counts: dict[Effort, int] = field(default_factory=lambda: {"low": 60, "normal": 300, "high": 1200})
    max_batch_ratio: float = 8  # steps grow as the square root of rows / minibatch rows, up to this ratio
    minibatch_row_count: int = 4000
    max_evaluation_row_count: int = 20_000
    score_headroom: float = 2  # range of the output channels, relative to the largest observed score
    initial_leak_range: Range = (0.2, 1)  # log-uniform
    initial_bias_ratio: float = 0.5  # of `input_scale`
    min_log_leak: float = -6.0
    learning_rate: float = 0.03
    full_rate_signal_count: int = 25  # with more signals, the rate falls in proportion
    weight_decay: float = 0.05  # times ½ |weights|², per minibatch
    max_gradient_norm: float = 3.0
    adam_beta1: float = 0.9
    adam_beta2: float = 0.99


@dataclass(frozen=True)
class SegmentationTuning:
    max_span: int = 128  # rows over which class scores are averaged in training
    segment_length_range: IntRange = (50, 512)
    min_spans_per_segment: int = 2
    min_segments_per_fold: int = 4
    settling_row_count: int = 10  # excluded from the loss after a cut, with per-row labels
    # The output leak is one of these over the span.
    recording_leak_factor: float = 1.5
    row_leak_factor: float = 8
    min_output_leak: float = 1e-4


@dataclass(frozen=True)
class Hyperparameters:
    """One group for each stage of training."""

    budget: BudgetTuning = field(default_factory=BudgetTuning)
    work: WorkCoefficients = field(default_factory=WorkCoefficients)
    data: DataTuning = field(default_factory=DataTuning)
    validation: ValidationTuning = field(default_factory=ValidationTuning)
    features: FeatureTuning = field(default_factory=FeatureTuning)
    linear_model: LinearModelTuning = field(default_factory=LinearModelTuning)
    decimation: DecimationTuning = field(default_factory=DecimationTuning)
    subsampling: SubsamplingTuning = field(default_factory=SubsamplingTuning)
    augmentation: AugmentationTuning = field(default_factory=AugmentationTuning)
    reservoir: ReservoirTuning = field(default_factory=ReservoirTuning)
    subspace: SubspaceTuning = field(default_factory=SubspaceTuning)
    initialization: InitializationTuning = field(default_factory=InitializationTuning)
    levenberg_marquardt: LevenbergMarquardtTuning = field(default_factory=LevenbergMarquardtTuning)
    gradient_optimizers: GradientOptimizerTuning = field(default_factory=GradientOptimizerTuning)
    baseline: BaselineTuning = field(default_factory=BaselineTuning)
    multistart: MultiStartTuning = field(default_factory=MultiStartTuning)
    ensemble: EnsembleTuning = field(default_factory=EnsembleTuning)
    distillation: DistillationTuning = field(default_factory=DistillationTuning)
    initial_state: InitialStateTuning = field(default_factory=InitialStateTuning)
    diagnostics: DiagnosticsTuning = field(default_factory=DiagnosticsTuning)
    pruning: PruningTuning = field(default_factory=PruningTuning)
    quantization: QuantizationTuning = field(default_factory=QuantizationTuning)
    compression: CompressionTuning = field(default_factory=CompressionTuning)
    classification: ClassificationTuning = field(default_factory=ClassificationTuning)
    segmentation: SegmentationTuning = field(default_factory=SegmentationTuning)


HYPERPARAMETERS = Hyperparameters()
