#!/usr/bin/env node
import * as NodeChildProcessSpawner from "@effect/platform-node-shared/NodeChildProcessSpawner"
import * as NodeFileSystem from "@effect/platform-node-shared/NodeFileSystem"
import * as NodePath from "@effect/platform-node-shared/NodePath"
import * as NodeRuntime from "@effect/platform-node-shared/NodeRuntime"
import * as NodeStdio from "@effect/platform-node-shared/NodeStdio"
import * as NodeTerminal from "@effect/platform-node-shared/NodeTerminal"
import * as Effect from "effect/Effect"
import { constVoid } from "effect/Function"
import * as Layer from "effect/Layer"
import { main } from "./main.ts"

const platform = Layer.provideMerge(
  NodeChildProcessSpawner.layer,
  Layer.mergeAll(NodeFileSystem.layer, NodePath.layer, NodeStdio.layer, NodeTerminal.layer)
)

// Each write hears of its own failure. Without a listener the event would end the process with messages in hand.
process.stdout.on("error", constVoid)
process.stderr.on("error", constVoid)

const INTERRUPTED = 130

NodeRuntime.runMain(Effect.provide(main, platform), {
  // A module that `topology` imported may have left a timer or a socket open.
  teardown: (exit) => process.exit(exit._tag === "Success" ? Number(exit.value) : INTERRUPTED)
})
