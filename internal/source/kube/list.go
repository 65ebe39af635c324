package kube

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
)

// list is what one call of kubectl printed. Its pods wait for its end, since their claims may come after them.
type list struct {
	pods   []listedPod
	nodes  []fleet.Node
	claims map[string]*claim // by path
	// namespaces are those of all its pods, with GPUs or without.
	namespaces map[string]bool
	contents   source.Contents
	latest     fleet.Time
	// Only a list that is whole, and was read without a flaw, shows that what it lacks is gone.
	isWhole, isFlawed bool
}

type listedPod struct {
	fleet.Attempt
	claims []claimRef
}

func newList() *list {
	return &list{claims: map[string]*claim{}, namespaces: map[string]bool{}, latest: fleet.NoTime}
}

func (r *Reader) list() *list { return r.lists[len(r.lists)-1] }

func (r *Reader) readPod(o *object) error {
	l := r.list()
	l.namespaces[o.namespace()] = true
	if o.Metadata.Name == "" && o.Metadata.UID == "" || len(o.Spec.Containers) == 0 {
		return errors.New("this is no pod: it lacks a name or containers")
	}
	grant, _, err := podGrant(o)
	if err != nil {
		return err
	}
	a := namedAttempt(o)
	r.setTimes(o, &a)
	if r.err != nil {
		return r.err
	}
	l.contents.Add("pod "+a.ID, a.Submit)
	if a.Nodes != "" {
		l.contents.Add("node "+a.Nodes, fleet.NoTime)
	}
	// A reservation pod is kept, with no GPUs, to take the place of any reading of it that had some.
	if len(grant.Devices) == 0 && len(o.Spec.ResourceClaims) == 0 && !isReservation(o) {
		r.out.Skip(source.NoGPUs)
		return nil
	}
	if err := cmp.Or(a.Check(), a.CheckPast(r.out.Horizon)); err != nil {
		return err
	}
	owner, class := r.podTags(o)
	a.Owner = r.shared.Owner(owner)
	a.Class = r.shared.Class(class)
	a.Grant = r.shared.Grant(grant)
	l.pods = append(l.pods, listedPod{a, claimsOf(o)})
	return nil
}

func (r *Reader) readNode(o *object) error {
	node, err := r.nodeOf(o)
	if err != nil {
		return err
	}
	l := r.list()
	l.nodes = append(l.nodes, node)
	l.contents.Add("node "+node.Name, node.From)
	return nil
}

func (r *Reader) readClaim(item document.Item) error {
	var o claimObject
	if err := item.Decode(&o); err != nil {
		return err
	}
	r.list().claims[o.path()] = r.claimOf(&o)
	return nil
}

func (r *Reader) readSlice(item document.Item) error {
	var o sliceObject
	if err := item.Decode(&o); err != nil {
		return err
	}
	if slice := r.resourceSliceOf(&o); slice != nil {
		r.catalog.add(slice, false)
	}
	return nil
}

// keepLists dates the lists and makes their records. Lists that follow each other in a file are of
// one moment, until one repeats what another has listed.
func (r *Reader) keepLists() {
	var moment []*list
	for _, l := range r.lists {
		if slices.ContainsFunc(moment, l.repeats) {
			r.keepMoment(moment)
			moment = nil
		}
		moment = append(moment, l)
	}
	r.keepMoment(moment)
}

func (l *list) repeats(earlier *list) bool {
	if !l.isWhole || !earlier.isWhole {
		return false
	}
	sharesNamespace := slices.ContainsFunc(slices.Collect(maps.Keys(l.namespaces)), func(name string) bool { return earlier.namespaces[name] })
	return sharesNamespace || len(l.nodes) > 0 && len(earlier.nodes) > 0
}

func (r *Reader) keepMoment(lists []*list) {
	at, claims := fleet.NoTime, map[string]*claim{}
	for _, l := range lists {
		at = max(at, l.latest)
		maps.Copy(claims, l.claims)
	}
	for _, l := range lists {
		for _, pod := range l.pods {
			pod.Observed = at
			r.keepPod(pod, claims)
		}
		for _, node := range l.nodes {
			r.keepNode(node, at)
		}
		if !l.isWhole || l.isFlawed || !at.Known() {
			continue
		}
		if len(l.nodes) > 0 {
			r.out.Coverage = append(r.out.Coverage, l.contents.Coverage(fleet.OfNodes, at))
		}
		if len(l.namespaces) > 0 {
			r.out.Coverage = append(r.out.Coverage, l.podCoverage(at))
		}
	}
}

// podCoverage takes a list with pods of only one namespace to be of that namespace, and any other to be of all.
func (l *list) podCoverage(at fleet.Time) fleet.Coverage {
	coverage := l.contents.Coverage(fleet.OfPods, at)
	if len(l.namespaces) == 1 {
		coverage.Namespace = slices.Collect(maps.Keys(l.namespaces))[0]
	}
	return coverage
}

func (r *Reader) keepNode(node fleet.Node, at fleet.Time) {
	if cards := r.catalog.installed[node.Name]; len(node.Devices) == 0 && cards.Count > 0 {
		node.Devices = []fleet.Device{cards}
	}
	node.Listed = true
	node.Observed = at
	r.out.Records.Nodes = append(r.out.Records.Nodes, node)
}

// keepPod makes an attempt of a pod, and another of its use of each claim that other pods may have too.
func (r *Reader) keepPod(pod listedPod, claims map[string]*claim) {
	own := *pod.Grant
	own.Devices = slices.Clone(own.Devices)
	hasOwn := len(pod.claims) == 0 || len(own.Devices) > 0
	for _, ref := range pod.claims {
		if !ref.shared {
			hasOwn = true
			r.addListedClaim(&own, &pod, claims[ref.path])
			continue
		}
		use, grant := pod.Attempt, fleet.Grant{SharedClaim: ref.path}
		r.addListedClaim(&grant, &pod, claims[ref.path])
		use.ID = ref.path + "/" + pod.ID
		use.Alias = pod.Label()
		use.Grant = r.shared.Grant(grant)
		r.out.Keep(&use)
	}
	if hasOwn {
		pod.Grant = r.shared.Grant(own)
		r.out.Keep(&pod.Attempt)
	}
}

func (r *Reader) addListedClaim(grant *fleet.Grant, pod *listedPod, c *claim) {
	r.catalog.addClaim(grant, c, pod.Start.Known())
	// A claim is released when its pod ends. Beside GPUs of the device plugin, one that is not
	// there is most likely of a network.
	isUnseen := pod.Start.Known() && (c == nil || !c.allocated && c.asked > 0)
	if isUnseen && len(pod.Devices) == 0 {
		grant.Unpriced = fleet.ClaimUnseen
		if len(grant.Devices) == 0 {
			grant.Devices = []fleet.Device{{Count: fleet.OneGPU}}
		}
	}
}
