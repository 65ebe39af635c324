export const Periods = () => null, Adjustments = Periods;
