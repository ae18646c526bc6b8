import java.util.ArrayList;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryOneTime;

/**
 * Acquires and releases Curator's mutex in a loop. The argument is the server.
 *
 * <p>Each line of input is a kind of work and a number of milliseconds, and is answered with the cycles per
 * second. "new" has 256 threads of one client on new keys, and "hot" 16 threads of each of four on one key.
 */
public final class CuratorRates {
    private static final int CLIENTS = 4;
    private static final int THREADS_ON_NEW_KEYS = 256;
    private static final int THREADS_ON_ONE_KEY = 64;
    private static final AtomicLong NEXT_KEY = new AtomicLong();

    private CuratorRates() {}

    /** Serves lines until the input ends. */
    public static void main(final String[] arguments) throws Exception {
        List<CuratorFramework> clients = new ArrayList<>();
        while (clients.size() < CLIENTS) {
            CuratorFramework client = CuratorFrameworkFactory.newClient(arguments[0], new RetryOneTime(1));
            client.start();
            client.blockUntilConnected();
            clients.add(client);
        }
        ExecutorService threads = Executors.newFixedThreadPool(THREADS_ON_NEW_KEYS);
        for (Scanner input = new Scanner(System.in); input.hasNext();) {
            boolean isHot = "hot".equals(input.next());
            long started = System.nanoTime();
            long end = started + TimeUnit.MILLISECONDS.toNanos(input.nextLong());
            List<Callable<Long>> tasks = new ArrayList<>();
            while (tasks.size() < (isHot ? THREADS_ON_ONE_KEY : THREADS_ON_NEW_KEYS)) {
                CuratorFramework client = clients.get(isHot ? tasks.size() % CLIENTS : 0);
                tasks.add(() -> cycles(client, isHot, end));
            }
            double cycles = 0;
            for (Future<Long> task : threads.invokeAll(tasks)) {
                cycles += task.get();
            }
            System.out.println(cycles * TimeUnit.SECONDS.toNanos(1) / (System.nanoTime() - started));
        }
        System.exit(0);
    }

    private static long cycles(final CuratorFramework client, final boolean isHot, final long end)
            throws Exception {
        long count = 0;
        for (; System.nanoTime() < end; count++) {
            String path = "/curator/" + (isHot ? "hot" : NEXT_KEY.incrementAndGet());
            InterProcessMutex mutex = new InterProcessMutex(client, path);
            mutex.acquire();
            mutex.release();
        }
        return count;
    }
}
