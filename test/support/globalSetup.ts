import { createServer } from "node:http"
import type { TestProject } from "vitest/node"
import { startNode } from "../../scripts/rabbitmq/launch.ts"
import { listen, loopback } from "../../scripts/system/port.ts"

declare module "vitest" {
  interface ProvidedContext {
    sharedNodeLocator: string
  }
}

/** Starts the run's one broker when a test first asks where it is, so that a run of pure tests starts none. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  let node: ReturnType<typeof startNode> | undefined
  const locator = createServer((_, response) => {
    node ??= startNode()
    node.then(
      ({ controlSocket, url }) => response.end(JSON.stringify({ controlSocket, url })),
      (error: Error) => response.writeHead(500).end(error.message)
    )
  })
  project.provide("sharedNodeLocator", `http://${loopback}:${await listen(locator)}`)
  return async () => {
    locator.close().closeAllConnections()
    // A failure to start has already failed the tests that asked.
    await (await node?.catch(() => undefined))?.dispose()
  }
}
