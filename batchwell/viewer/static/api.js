// Asking the server. Whatever fails is an Error whose message can be shown.

export async function ask(route, query = "", signal = undefined) {
  const reply = await fetch(`api/${route}?${query}`, { signal }).catch(() => {
    throw new Error("The viewer does not answer. Is batchwell view still running?");
  });
  if (!reply.ok) throw new Error(await reasonOf(reply));
  return reply.json();
}

// Why a picture or a player did not load, which it does not tell. Null if the server is not why.
export async function failureOf(url) {
  try {
    const reply = await fetch(url, { headers: { Range: "bytes=0-0" } });
    return reply.ok ? null : await reasonOf(reply);
  } catch {
    return "The viewer does not answer.";
  }
}

async function reasonOf(reply) {
  const body = await reply.json().catch(() => ({}));
  return body.error ?? `The viewer failed with status ${reply.status}. See its terminal.`;
}

// Gives a function that starts a task, aborts the one before, and returns the new one's signal.
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
