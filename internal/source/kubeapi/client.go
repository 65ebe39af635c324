// Package kubeapi keeps a caller in step with the resources of a Kubernetes API server.
//
// A [Watch] runs client-go's reflector, the core of an informer, but caches nothing. Each object is handed to a
// [Handler] as JSON, so that the caller keeps only what it needs.
package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Client reads from an API server. It only ever sends GET requests.
type Client struct {
	http *http.Client
	base *url.URL
}

// NewClient finds the cluster as kubectl does: by a file and a context, either of which may be "", or else from
// inside a pod. It does not contact the server.
func NewClient(kubeconfig, contextName string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	rules.MigrationRules = nil // These would copy the user's files.
	overrides := &clientcmd.ConfigOverrides{CurrentContext: contextName}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no Kubernetes cluster is configured: " +
			"name a kubeconfig, set KUBECONFIG, or run in a pod")
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	config.UserAgent = "gputally"
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{http: httpClient, base: base}, nil
}

// Values of the Accept header. The last two ask for only the objects' metadata, if the server can do that.
const (
	acceptJSON         = "application/json"
	acceptMetadata     = acceptJSON + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1," + acceptJSON
	acceptMetadataList = acceptJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + acceptJSON
)

// requestTimeout bounds any request that is not a watch.
const requestTimeout = 2 * time.Minute

// get returns the body of a successful answer, which the caller must close.
func (c *Client) get(ctx context.Context, path string, query url.Values, accept string) (io.ReadCloser, error) {
	address := c.base.JoinPath(path)
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	response, err := c.http.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return nil, urlErr.Err // The URL differs at each try, and would make one failure look like many.
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, statusError(response)
	}
	return response.Body, nil
}

// statusError turns a failed answer into the kind of error that the reflector understands.
func statusError(response *http.Response) error {
	const maxBodyBytes = 1 << 20
	var status metav1.Status
	err := json.NewDecoder(io.LimitReader(response.Body, maxBodyBytes)).Decode(&status)
	if err != nil || status.Message == "" {
		status.Message = "the API server answered " + response.Status
	}
	status.Code = int32(response.StatusCode)
	return &apierrors.StatusError{ErrStatus: status}
}

// statusCode returns the HTTP status behind an error, or 0 if it has none.
func statusCode(err error) int32 {
	if statusErr, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return statusErr.ErrStatus.Code
	}
	return 0
}

// Probe makes a read that needs the cluster's database. An open watch alone does not show that the server
// still works.
func (c *Client) Probe(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.listOneNode(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the API server did not answer in %s", timeout)
	}
	return err
}

func (c *Client) listOneNode(ctx context.Context) error {
	body, err := c.get(ctx, "api/v1/nodes", url.Values{"limit": {"1"}}, acceptMetadataList)
	if err != nil {
		return err
	}
	defer body.Close()
	_, err = io.Copy(io.Discard, body)
	return err
}

// lacksGroup reports whether an API group is not installed. Asking this needs no permission.
func (c *Client) lacksGroup(ctx context.Context, group string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, err := c.get(ctx, "apis/"+group, nil, acceptJSON)
	if err != nil {
		return statusCode(err) == http.StatusNotFound
	}
	defer body.Close()
	return false
}
