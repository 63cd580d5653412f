// The browser's own player for a video or an audio, or else why it cannot play that one.

import { failureOf } from "./api.js";
import { element } from "./dom.js";

export function player(cell, column) {
  const src = `api/file?${cell.query}`;
  const kind = column.kind.toLowerCase();
  const poster = kind === "video" && `api/picture?${cell.query}&side=1280`;
  const attributes = { src, poster, controls: "", preload: "metadata", "aria-label": column.name };
  const media = element(kind, attributes);
  const holder = element(`div.player.${kind}`, {}, media);
  const unplayable = `This browser cannot play this ${kind}'s format or codec. Download it.`;
  const say = (text) =>
    holder.replaceChildren(
      poster ? element("img", { src: poster, alt: "The first frame" }) : "",
      element("p.fault", { role: "alert" }, text),
    );
  media.addEventListener("error", async () => {
    if (!media.error || !media.isConnected) return;
    const broke = media.error.code === MediaError.MEDIA_ERR_NETWORK;
    const damaged = "The rest of the file could not be read. Run batchwell verify.";
    say((await failureOf(src)) ?? (broke ? damaged : unplayable));
  });
  // With a codec for the sound but none for the picture, a browser plays on and reports nothing.
  media.addEventListener("loadedmetadata", () => media.videoWidth === 0 && say(unplayable));
  return holder;
}
