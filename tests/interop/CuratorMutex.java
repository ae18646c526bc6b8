import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/**
 * Curator's mutex, driven by lines on standard input. The arguments are the server and the path.
 *
 * <p>A number of milliseconds acquires, and answers "held" or "busy". "release" answers "released".
 */
public final class CuratorMutex {
    private static final int RETRIES = 20;
    private static final int PAUSE_MS = 50;

    private CuratorMutex() {}

    /** Serves commands until the input ends. */
    public static void main(final String[] arguments) throws Exception {
        try (CuratorFramework client =
                CuratorFrameworkFactory.newClient(arguments[0], new RetryNTimes(RETRIES, PAUSE_MS))) {
            client.start();
            client.blockUntilConnected();
            InterProcessMutex mutex = new InterProcessMutex(client, arguments[1]);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                if ("release".equals(line)) {
                    mutex.release();
                    System.out.println("released");
                } else {
                    boolean held = mutex.acquire(Long.parseLong(line), TimeUnit.MILLISECONDS);
                    System.out.println(held ? "held" : "busy");
                }
            }
        }
    }
}
