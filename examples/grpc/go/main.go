// Starts a workspace, creating it from an image if need be, follows its steps, and stops it again.
//
// Usage: workspace unix:///run/hostler/hostler.sock NAME IMAGE
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	hostler "example/workspace/gen/hostler/v1"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 4 {
		log.Fatal("usage: workspace ENDPOINT NAME IMAGE")
	}
	connection, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	agent := hostler.NewWorkspaceServiceClient(connection)
	if err := startAndStop(context.Background(), agent, os.Args[2], os.Args[3]); err != nil {
		log.Fatal(explain(err))
	}
}

func startAndStop(ctx context.Context, agent hostler.WorkspaceServiceClient, name, image string) error {
	// An empty list of networks means none. Left out, it would mean the host's default.
	spec := &hostler.Spec{Image: &image, Memory: proto.String("512MiB"), Networks: &hostler.NetworkList{}}
	started, err := agent.Start(ctx, &hostler.StartRequest{Name: name, Spec: spec, NoWait: true})
	if err != nil {
		return err
	}
	if err := follow(ctx, agent, started.Operation.Id); err != nil {
		return err
	}
	stopped, err := agent.Stop(ctx, &hostler.StopRequest{Name: name})
	if err != nil {
		return err
	}
	fmt.Println("stopped by", stopped.Operation.Targets[0].ShutdownMethod)
	return nil
}

// follow prints each step once it is done. Watching succeeds whatever the outcome, which is in the operation.
func follow(ctx context.Context, agent hostler.WorkspaceServiceClient, id string) error {
	updates, err := agent.WatchOperation(ctx, &hostler.WatchOperationRequest{Id: id})
	if err != nil {
		return err
	}
	for printed := 0; ; {
		update, err := updates.Recv()
		if err != nil {
			return err
		}
		operation := update.Operation
		for ; printed < len(operation.Steps) && operation.Steps[printed].State == hostler.StepState_STEP_STATE_DONE; printed++ {
			fmt.Println("done:", operation.Steps[printed].Summary)
		}
		if failure := operation.Error; failure != nil {
			return fmt.Errorf("%s: %s", failure.Reason, failure.Message)
		}
		if operation.EndTime != nil {
			fmt.Println(operation.Summary)
			return nil
		}
	}
}

// explain gives the agent's stable reason and its message. An error of the transport has no reason.
func explain(err error) string {
	failure := status.Convert(err)
	for _, detail := range failure.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.Reason + ": " + failure.Message()
		}
	}
	return err.Error()
}
