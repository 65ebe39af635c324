package main

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

// shapes are the column lists to simulate: a hand-picked one, and `-o ALL`.
var shapes = map[string][]string{
	"narrow": strings.Fields(`JobID JobIDRaw DBIndex Cluster JobName User Account Partition QOS State ExitCode Submit
		Eligible Start End ElapsedRaw Suspended NNodes NodeList ReqTRES AllocTRES Comment`),
	"all": strings.Fields(`Account AdminComment AllocCPUS AllocNodes AllocTRES AssocID AveCPU AveCPUFreq AveDiskRead
		AveDiskWrite AvePages AveRSS AveVMSize BlockID Cluster Comment Constraints ConsumedEnergy ConsumedEnergyRaw
		Container CPUTime CPUTimeRAW DBIndex DerivedExitCode Elapsed ElapsedRaw Eligible End ExitCode Flags GID Group
		JobID JobIDRaw JobName Layout MaxDiskRead MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode
		MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSS MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode
		MaxVMSizeTask McsLabel MinCPU MinCPUNode MinCPUTask NCPUS NNodes NodeList NTasks Partition Priority QOS QOSRAW
		Reason ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin ReqCPUS ReqMem ReqNodes ReqTRES Reservation
		ReservationId Reserved ResvCPU ResvCPURAW Start State Submit SubmitLine Suspended SystemComment SystemCPU
		Timelimit TimelimitRaw TotalCPU TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask
		TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax
		TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask
		TRESUsageOutTot UID User UserCPU WCKey WCKeyID WorkDir`),
}

// writeDump writes simulated `sacct -X -D -P` output. Every row is a different
// attempt with GPUs, which is the most work and memory that a row can cost.
func writeDump(path string, columns []string, rows int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(file, 1<<20)
	fmt.Fprintln(out, strings.Join(columns, "|"))
	random := rand.New(rand.NewPCG(1, 2)) // the same file every time
	month := time.Date(2026, 11, 1, 0, 0, 0, 0, time.UTC)
	cells, job := make([]string, len(columns)), map[string]string{}
	for i := range rows {
		simulateJob(job, random, 1_000_000+i, month.Add(time.Duration(i*30*86400/rows)*time.Second))
		for c, name := range columns {
			cells[c] = job[name]
		}
		fmt.Fprintln(out, strings.Join(cells, "|"))
	}
	return errors.Join(out.Flush(), file.Close())
}

func simulateJob(job map[string]string, random *rand.Rand, id int, submit time.Time) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	set := func(value any, names ...string) {
		for _, name := range names {
			job[name] = fmt.Sprint(value)
		}
	}
	const stamp = "2006-01-02T15:04:05"
	user, gpus, node := random.IntN(2000), 1<<random.IntN(5), random.IntN(1000)
	nodes, cpus, model := (gpus+7)/8, gpus*(1+random.IntN(16)), pick("a100", "h100", "l40s")
	elapsed := 1 + int(random.ExpFloat64()*3600)
	start := submit.Add(time.Duration(random.ExpFloat64()*600) * time.Second)
	memory := strconv.Itoa(gpus*(4+random.IntN(120))) + "G"

	set(id, "JobID", "JobIDRaw", "DBIndex")
	if id%100 == 1 {
		set(id-1, "JobID", "JobIDRaw") // a requeue
		user = -1
		submit = submit.Add(time.Second)
		start = start.Add(48 * time.Hour)
	} else if id%10 == 5 {
		set(fmt.Sprintf("%d_%d", id-5, id%1000), "JobID")
	}
	if user >= 0 {
		set(fmt.Sprintf("user%04d", user), "User", "Group")
		set(fmt.Sprintf("team%03d", user%200), "Account")
		set(10000+user, "UID", "GID", "AssocID")
	}
	set("simulated", "Cluster")
	set(fmt.Sprintf("train-%x", random.Uint32()), "JobName")
	set(model, "Partition")
	set(pick("normal", "normal", "normal", "low", "high"), "QOS")
	set(pick("COMPLETED", "COMPLETED", "COMPLETED", "COMPLETED", "FAILED", "TIMEOUT", "CANCELLED by "+job["UID"]), "State")
	set("0:0", "ExitCode", "DerivedExitCode")
	set(submit.Format(stamp), "Submit", "Eligible")
	set(start.Format(stamp), "Start")
	set(start.Add(time.Duration(elapsed)*time.Second).Format(stamp), "End")
	set(elapsed, "ElapsedRaw")
	set(fmt.Sprintf("%02d:%02d:%02d", elapsed/3600, elapsed/60%60, elapsed%60), "Elapsed", "CPUTime", "TotalCPU", "UserCPU")
	set(elapsed*cpus, "CPUTimeRAW")
	set("00:00:00", "Suspended", "Reserved", "ResvCPU", "SystemCPU")
	set(nodes, "NNodes", "AllocNodes", "ReqNodes")
	set(cpus, "NCPUS", "AllocCPUS", "ReqCPUS")
	set(fmt.Sprintf("gpu%04d", node), "NodeList")
	if nodes > 1 {
		set(fmt.Sprintf("gpu[%04d-%04d]", node, node+nodes-1), "NodeList")
	}
	set(memory, "ReqMem")
	set(fmt.Sprintf("billing=%d,cpu=%d,gres/gpu=%d,mem=%s,node=%d", cpus+10*gpus, cpus, gpus, memory, nodes), "ReqTRES")
	set(fmt.Sprintf("billing=%d,cpu=%d,gres/gpu:%s=%d,gres/gpu=%[4]d,mem=%s,node=%d", cpus+10*gpus, cpus, model, gpus, memory, nodes), "AllocTRES")
	set(0, "ConsumedEnergy", "ConsumedEnergyRaw", "ResvCPURAW", "WCKeyID")
	set("Unknown", "ReqCPUFreq", "ReqCPUFreqGov", "ReqCPUFreqMax", "ReqCPUFreqMin")
	set("SchedBackfill", "Flags")
	set("None", "Reason")
	set(1, "QOSRAW")
	set(random.IntN(100000), "Priority")
	set("2-00:00:00", "Timelimit")
	set(2880, "TimelimitRaw")
	set("sbatch "+job["JobName"]+".sh", "SubmitLine")
	set("/home/"+job["User"]+"/runs", "WorkDir")
}
