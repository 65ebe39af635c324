package diagnose

// median returns that of sorted values. Of an even number, it is the mean of the middle two.
func median(sorted []float64) float64 {
	return (lowerMedian(sorted) + sorted[len(sorted)/2]) / 2
}

// lowerMedian returns the median of sorted values. Of an even number, it is the lower of the middle two.
func lowerMedian(sorted []float64) float64 { return sorted[(len(sorted)-1)/2] }

func clamp(value, lowest, highest float64) float64 { return min(max(value, lowest), highest) }

// movingMean returns a mean with one more value in it, the count-th. It is the plain mean up to window values,
// and after that an exponential moving average in which about the last window values count.
func movingMean(mean, value float64, count, window int) float64 {
	return mean + (value-mean)/float64(min(count, window))
}

// firstFew returns at most n items from the start of a list.
func firstFew[T any](items []T, n int) []T { return items[:min(len(items), n)] }

// trend fits a line to the latest few hundred readings, by least squares with exponential weights.
type trend struct {
	// Weight is the number of readings, up to trendWindow.
	Weight float64
	// X and Y are the means, XX and YY the variances, and XY the covariance.
	X, Y, XX, XY, YY float64
	// Latest is the last y.
	Latest float64
}

const trendWindow = 200

func (t *trend) add(x, y float64) {
	t.Weight = min(t.Weight+1, trendWindow)
	t.Latest = y

	share := 1 / t.Weight
	dx := x - t.X
	dy := y - t.Y
	t.X += share * dx
	t.Y += share * dy
	t.XX = (1 - share) * (t.XX + share*dx*dx)
	t.XY = (1 - share) * (t.XY + share*dx*dy)
	t.YY = (1 - share) * (t.YY + share*dy*dy)
}

// slope returns the slope of the line if it rises and fits the readings well, and otherwise 0.
// A single jump in the readings does not fit well.
func (t *trend) slope() float64 {
	const (
		minReadings = 20
		minRSquared = 0.85
	)
	if t.Weight < minReadings || t.XY <= 0 || t.XY*t.XY < minRSquared*t.XX*t.YY {
		return 0
	}
	return t.XY / t.XX
}
