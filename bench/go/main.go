// The client-go side of the benchmark: fills an informer with pods. See ../src/job.rs for what it prints.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"hash/fnv"
	"log"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	reports := len(os.Args) == 3 && os.Args[1] == "report"
	if !reports && (len(os.Args) != 4 || os.Args[1] != "fill") {
		log.Fatal("usage: fill go-default|go-list|go-streaming metadata|whole, or report go-default")
	}
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	check(err)
	// The environment turns streaming lists on.
	tuned := os.Args[2] != "go-default"
	if tuned {
		config.QPS = -1
		config.DisableCompression = true
		config.ContentType = runtime.ContentTypeProtobuf
	}
	informer := newInformer(config, reports || os.Args[3] == "whole")
	if tuned {
		check(informer.SetTransform(func(object any) (any, error) {
			object.(metav1.Object).SetManagedFields(nil)
			return object, nil
		}))
	}

	changes := make(chan struct{})
	if reports {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
			// A relist repeats every object.
			if before.(metav1.Object).GetResourceVersion() != after.(metav1.Object).GetResourceVersion() {
				changes <- struct{}{}
			}
		}})
		check(err)
	}

	meter := meter{input: bufio.NewReader(os.Stdin)}
	meter.report(nil)
	go informer.Run(nil)
	// WaitForCacheSync would add up to 100 ms.
	for !informer.HasSynced() {
		time.Sleep(5 * time.Millisecond)
	}
	meter.report(nil)
	for reports {
		<-changes
		meter.report(nil)
	}
	meter.report(digest(informer.GetStore().List()))
}

func newInformer(config *rest.Config, whole bool) cache.SharedInformer {
	if whole {
		pods := typedcorev1.NewForConfigOrDie(config).Pods(metav1.NamespaceAll)
		return informerOf(pods.List, pods.Watch, &corev1.Pod{})
	}
	pods := metadata.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
	return informerOf(pods.List, pods.Watch, &metav1.PartialObjectMetadata{})
}

func informerOf[List runtime.Object](
	list func(context.Context, metav1.ListOptions) (List, error),
	follow func(context.Context, metav1.ListOptions) (watch.Interface, error),
	example runtime.Object,
) cache.SharedInformer {
	ctx := context.Background()
	source := &cache.ListWatch{
		ListFunc:  func(options metav1.ListOptions) (runtime.Object, error) { return list(ctx, options) },
		WatchFunc: func(options metav1.ListOptions) (watch.Interface, error) { return follow(ctx, options) },
	}
	return cache.NewSharedInformer(source, example, 0)
}

// digest hashes the same fields as ../src/worker/digest.rs.
func digest(objects []any) map[string]any {
	var sum uint64
	for _, object := range objects {
		meta := object.(metav1.Object)
		fields := []string{meta.GetNamespace(), meta.GetName(), string(meta.GetUID()), meta.GetResourceVersion()}
		for _, entries := range []map[string]string{meta.GetLabels(), meta.GetAnnotations()} {
			for _, key := range slices.Sorted(maps.Keys(entries)) {
				fields = append(fields, key, entries[key])
			}
		}
		for _, owner := range meta.GetOwnerReferences() {
			fields = append(fields, string(owner.UID))
		}
		if pod, whole := object.(*corev1.Pod); whole {
			fields = append(fields, pod.Spec.NodeName, pod.Status.PodIP)
			for _, container := range pod.Spec.Containers {
				fields = append(fields, container.Image)
			}
			for _, status := range pod.Status.ContainerStatuses {
				fields = append(fields, status.ContainerID)
			}
		}
		hash := fnv.New64a()
		for _, field := range fields {
			hash.Write(append([]byte(field), 0))
		}
		sum += hash.Sum64()
	}
	return map[string]any{"objects": len(objects), "fields": sum}
}

type meter struct {
	input *bufio.Reader
	cpu   time.Duration
	wall  time.Time
}

// report prints a checkpoint, and waits until the benchmark has looked at the process.
func (m *meter) report(digest map[string]any) {
	cpu, wall := (cpuTime() - m.cpu).Seconds(), time.Since(m.wall).Seconds()
	check(json.NewEncoder(os.Stdout).Encode(map[string]any{"cpu": cpu, "wall": wall, "digest": digest}))
	_, err := m.input.ReadString('\n')
	check(err)
	m.cpu, m.wall = cpuTime(), time.Now()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
