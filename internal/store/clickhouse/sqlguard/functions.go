package sqlguard

import (
	"regexp"
	"slices"
	"strings"
)

// A function is allowed if it only computes a value from its arguments or the clock. That leaves out those
// that read files, dictionaries, other tables or the server's settings, that reach other hosts, or that sleep.
//
// In these lists, a name that ends with * stands for all names that start with it. Letter case is ignored.

// aggregateFunctions may also be used with combinators, as in sumIf.
var aggregateFunctions = newFunctionList(`
	count sum* avg avgWeighted min max any anyHeavy anyLast* anyRespectNulls any_value* first_value* last_value*
	argMin argMax argAndMin argAndMax min_by max_by minMap* maxMap* singleValueOrNull
	uniq* quantile* median* topK* approx_top_* histogram entropy sparkbar
	groupArray* groupUniqArray groupBit* groupConcat group_concat array_agg array_concat_agg string_agg
	stddev* std varPop* varSamp* var_pop var_samp covar* corr* skew* kurt* rankCorr
	simpleLinearRegression boundingRatio deltaSum* intervalLengthSum maxIntersections*
	exponentialMovingAverage exponentialTimeDecayed* largestTriangleThreeBuckets lttb
	sequenceMatch* sequenceCount windowFunnel retention
	studentTTest* welchTTest meanZTest mannWhitneyUTest kolmogorovSmirnovTest analysisOfVariance anova
	cramersV* contingency theilsU stochastic* timeSeriesRateToGrid timeSeriesDeltaToGrid timeSeriesIncreaseToGrid
	increase`) // The guard defines increase itself.

var combinator = regexp.MustCompile(
	`(if|array|map|simplestate|state|merge|foreach|distinct|ordefault|ornull|resample|argmin|argmax)$`)

var otherFunctions = newFunctionList(
	// Windows.
	`row_number rank dense_rank denseRank percent_rank percentRank cume_dist ntile nth_value
	lag lagInFrame lead leadInFrame nonNegativeDerivative grouping
	neighbor runningDifference* runningAccumulate runningConcurrency rowNumberIn*
	finalizeAggregation initializeAggregation`,
	// Operators, conditions and nulls.
	`plus minus multiply divide* intDiv* mod modulo* positiveModulo* pmod negate multiplyDecimal
	equals notEquals less lessOrEquals greater greaterOrEquals and or not xor like notLike ilike notILike
	if multiIf caseWithExpression transform coalesce ifNull nullIf assumeNotNull firstNonDefault
	isNull isNotNull isNullable isZeroOrNull isDistinctFrom isNotDistinctFrom isFinite isInfinite isNaN
	ifNotFinite greatest least clamp all exists identity materialize ignore throwIf`,
	// Mathematics.
	`abs sign round* floor ceil ceiling trunc truncate e pi exp exp2 exp10 intExp* ln log log2 log10 log1p
	sqrt cbrt pow power hypot erf erfc lgamma tgamma sigmoid factorial gcd lcm min2 max2 degrees radians
	sin sinh cos cosh tan tanh asin asinh acos acosh atan atan2 atanh widthBucket width_bucket
	bit* rand* L1* L2* Linf* Lp* cosineDistance dotProduct distance* vector* series*
	sqr midpoint proportionsZTest financial* geoDistance greatCircle*`,
	// Conversions and types.
	`to* cast accurateCast* reinterpret* defaultValueOf* byteSize
	Nullable LowCardinality Decimal* FixedString Enum Enum8 Enum16 VARCHAR`,
	// Dates and times.
	`now now64 nowInBlock* yesterday current_date current_timestamp curdate UTCTimestamp UTC_timestamp
	date* age timeDiff timestamp* timeSlot* timezone* parseDateTime* formatDateTime* fromUnixTimestamp*
	from_unixtime fromUTCTimestamp from_utc_timestamp fromDaysSinceYearZero* makeDate* monthName
	year yearweek quarter month week day dayOf* hour minute second millisecond last_day YYYYMMDD*
	microsecond nanosecond time_bucket str_to_date from_days
	change* tumble* hop hopStart hopEnd subDate subtract*
	addDate addInterval addYears addQuarters addMonths addWeeks addDays addHours addMinutes addSeconds
	addMilliseconds addMicroseconds addNanoseconds`,
	// Text.
	`empty notEmpty length lengthUTF8 char char_length character_length octet_length ascii
	lower* upper* lcase ucase initcap* reverse* concat* repeat space printf
	substr substring* mid left* right* lpad rpad trim* ltrim rtrim overlay* appendTrailingCharIfAbsent
	startsWith* endsWith* position* locate instr match multiMatch* multiFuzzyMatch* multiSearch*
	countSubstrings* countMatches* countDigits countEqual extract* regexp* replace* translate*
	split* alphaTokens ngram* editDistance* levenshteinDistance* damerauLevenshteinDistance jaro*
	stringJaccardIndex* soundex isValidUTF8 normalizeUTF8* formatReadable* parseReadableSize* parseTimeDelta bar
	hex unhex bin unbin base32* base58* base64* tryBase* encodeURL* decodeURL* from_base64
	firstLine format_bytes naturalSortKey isASCII visibleWidth`,
	// Arrays, tuples, maps and JSON.
	`array* emptyArray* range flatten unnest indexOf* cardinality has hasAll hasAny hasSubstr hasSubsequence* hasToken*
	hasAllTokens hasAnyTokens hasPhrase tuple* untuple map* str_to_map JSON* simpleJSON* visitParam* isValidJSON`,
	// Hashes, addresses and URLs.
	`MD5 halfMD5 SHA1 SHA224 SHA256 SHA512 CRC32* CRC64 sipHash* cityHash64 farm* intHash* xxHash* xxh3* murmurHash*
	generateUUID* UUID* IPv4* IPv6* isIPv4String isIPv6String isIPAddressInRange MAC*
	protocol domain* netloc port path pathFull queryString* fragment cut* basename firstSignificantSubdomain URLHash`,
	// These pick columns, as in COLUMNS('^gpu') and * EXCEPT (a). version() helps to write for the right dialect.
	`columns except version`,
)

// isAllowedFunction takes a name in lower case.
func isAllowedFunction(name string) bool {
	if otherFunctions.has(name) {
		return true
	}
	const maxCombinators = 4
	for range maxCombinators + 1 {
		if aggregateFunctions.has(name) {
			return true
		}
		name = combinator.ReplaceAllString(name, "")
	}
	return false
}

type functionList struct {
	names    map[string]bool
	prefixes []string
}

func newFunctionList(groups ...string) functionList {
	list := functionList{names: map[string]bool{}}
	for name := range strings.FieldsSeq(strings.ToLower(strings.Join(groups, " "))) {
		if prefix, ok := strings.CutSuffix(name, "*"); ok {
			list.prefixes = append(list.prefixes, prefix)
		} else {
			list.names[name] = true
		}
	}
	return list
}

func (l functionList) has(name string) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return l.names[name] || slices.ContainsFunc(l.prefixes, hasPrefix)
}
